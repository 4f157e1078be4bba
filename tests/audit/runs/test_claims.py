from pathlib import Path

import pytest

from rollbook.audit.runs.claim_file import FORMS, read_claims
from rollbook.schemas.errors import InputError
from tests.support.experiments import audit, sample, train

ANSWERS = {
    "the arms differ only in trainer.weighted and trainer.lr": "holds",
    "the arms differ only in weighted and lr": "holds",
    "The arms differ only in `trainer.weighted`.": "fails",
    "the arms differ only in trainer, samples": "fails",
    "the arms differ only in trainer and optimiser": "no evidence",
    "age is at most 8": "holds",
    "data age is at most 7 in tis": "fails",
    "tis beats grpo on every seed": "fails",
    "tis beats grpo on every seed in accuracy": "holds",
    "grpo beats tis on every seed in accuracy": "fails",
    "tis beats grpo on every seed in eval": "no evidence",
    "tis beats grpo on average": "no evidence",
    "grpo beats tis on average": "fails",
    "tis beats grpo on average in accuracy": "holds",
    "no batch is trained on twice": "holds",
    "every seed has its own data order": "holds",
    "lag is corrected in tis": "holds",
    "lag is corrected": "fails",
    "tis is stable": "holds",
    "tis is stable up to update 9": "no evidence",
    "trainer.lr is 2e-6 in tis": "holds",
    "trainer.lr is 2e-6": "fails",
    "lr is 1e-6 in grpo": "holds",
    "trainer.weighted is true in tis": "holds",
    "trainer.weighted is 1 in tis": "fails",
    "data_seed is null": "fails",
    "trainer.beta is 0": "no evidence",
}


def claims_file(folder, text):
    (path := folder / "claims.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_each_claim_is_answered_from_the_ledger(project, gym):
    for seed, ahead in enumerate([0.3, -0.1, 0.2], 1):
        for arm, is_tis in [("grpo", False), ("tis", True)]:
            gym.says = lambda *_, reward=0.5 + ahead * is_tis: reward
            sample(project, f"{arm}-{seed}", "--seed", seed, "--data-seed", seed, tasks=9)
            metrics = {"accuracy": seed + is_tis * (1 + seed / 100), "clip_fraction": 0, "sampler_kl": 1}
            metrics |= {"importance_weight": 1} if is_tis else {}
            settings = {"weighted": is_tis, "lr": 2e-6 if is_tis else 1e-6}
            train(project, f"{arm}-{seed}", lambda _, metrics=metrics: metrics, settings=settings)
    lines = "".join(f"  - {claim}\n" for claim in ANSWERS)
    path = claims_file(project.folder, f"arms: {{grpo: grpo-*, tis: [tis-1, tis-2, tis-3]}}\nclaims:\n{lines}")
    answered = audit(project, "--claims", path, status=1)["stats"]["claims"]
    assert [each["answer"] for each in answered] == [*ANSWERS.values()], answered
    assert {claim.kind for claim in read_claims(path).claims} == FORMS.keys()

    assert audit(project, "tis-*", "--claims", claims_file(project.folder, "- age is at most 8"))["ok"]
    path = claims_file(project.folder, "- tis is stable\n- grpo is stable")
    assert "line 2: there is no arm 'grpo'" in project.cli("audit", "runs", "tis-*", "--claims", path, status=2).err
    path = claims_file(project.folder, "- tis beats grpo on every seed in accuracy")
    [claim] = audit(project, "tis-*", "grpo-[12]", "--claims", path, status=1)["stats"]["claims"]
    assert claim["answer"] == "no evidence" and "that grpo lacks: 3" in claim["reasons"][0]


def test_a_claim_on_a_run_with_no_updates_does_not_hold(project, gym):
    sample(project, "run", tasks=2)
    claims = "age is at most 4", "no batch is trained on twice", "lag is corrected", "run is stable"
    claims += "every seed has its own data order", "the arms differ only in seed"
    path = claims_file(project.folder, "".join(f"- {claim}\n" for claim in claims))
    answered = audit(project, "run", "--claims", path, status=1)["stats"]["claims"]
    assert [each["answer"] for each in answered] == ["no evidence"] * 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "format: 1\r\narms:\r\n  no: 007\r\nclaims:\r\n- “Age  is at most\u00a04.”  # as designed\r\n"
    arms, [claim] = read_claims(claims_file(tmp_path, text.encode(encoding)))
    assert arms == {"no": ["007"]} and (claim.kind, claim.parts) == ("age", {"n": "4"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: `claims` should list sentences"),
        ("claims: []", "line 1: `claims` should list sentences"),
        ("claim:\n- age is at most 4", "did you mean 'claims'"),
        ("claims:\n- age is at most 4\n- age is at most four", "line 3: .* none of the forms.*\n  the arms differ"),
        ("- max_age: 4", "line 1: should be text"),
        ("arms: [a]\nclaims: [a is stable]", "line 1: should be names with their runs"),
        ("format: 2\nclaims: [a is stable]", "claims of format 1"),
        ("claims: [a is stable]\nclaims: []", "line 2: claims: is given twice"),
        ("claims: [", "line 1"),
        ("- " + "a " * 300, "may have 500 characters"),
        ("#" * 2**19, "may have 262,144 characters"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"claims.yaml.*{cause}"):
        read_claims(claims_file(tmp_path, text))


def test_the_manual_has_every_form_and_its_example_reads(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/how-to/audit.md").read_text()
    assert [form for form in FORMS.values() if f"| `{form}` |" not in manual] == []
    arms, claims = read_claims(
        claims_file(tmp_path, manual.partition('```yaml title="claims.yaml"')[2].partition("```")[0])
    )
    assert [*arms] == ["grpo", "tis"] and [claim.kind for claim in claims] == ["differ", "age", "every_seed"]
