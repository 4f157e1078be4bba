import hashlib
import math
import subprocess
import sys

import pytest

from rollbook.audit.page.sketch import sketch
from tests.audit.verl.made_logs import REWARD, SCORE, config, log_text, metrics, training, write
from tests.audit.verl.test_comparing import sent, setting
from tests.support.pages import opened, rows_of, section, tree_of, words_of

MARKUP = "<img src=x onerror=alert(1)>"
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["duckdb", "matplotlib", "pyarrow", "orjson", "psutil", "tokenizers", "torch"]))
from rollbook.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def test_the_page_has_the_verdict_the_curves_and_its_sources(audit, tmp_path):
    sent(tmp_path, lambda arm, seed, *_: arm == "grpo" and training(seed, final=0.05, collapse=25))
    printed = audit("verl", "logs", "--baseline", "grpo", "-o", "report.html", status=1)
    assert "[FAIL] check 5" in printed.out and "Wrote report.html" in printed.err
    page = tree_of((tmp_path / "report.html").read_text())
    verdict = section(page, "verdict")
    assert "The audit failed" in words_of(verdict) and "wrong with the clip, arms and seeds." in words_of(verdict)
    assert words_of(page.find(".//h1")) == "tis against grpo"
    assert "rollbook audit batches" in map(words_of, verdict.iter("code"))
    assert words_of(verdict).startswith(f"Verdict tis is ahead of grpo by 0.73 in {SCORE}, but the audit puts that in")
    assert ["44", "0.78", "0.05", "+0.73"] in rows_of(verdict)
    assert ["logs/tis-44.log", "tis", "44", "1 to 40", "0.78 from step 40"] in rows_of(verdict)
    drawn = {words_of(each.find("figcaption")): len(each.findall("svg/g")) for each in page.iter("figure")}
    assert (drawn[f"Reward {REWARD}"], drawn[f"Score {SCORE}"], sorted(drawn.values())) == (6, 6, [0, 6, 6, 6, 6])
    digest = hashlib.sha256((tmp_path / "logs/tis-44.log").read_bytes()).hexdigest()
    assert ["logs/tis-44.log", digest] in rows_of(sources := section(page, "sources"))
    assert "rollbook audit verl logs --baseline grpo File" in words_of(sources)


def test_the_page_has_the_data_files_the_first_scores_and_what_a_bug_is(audit, tmp_path):
    def change(arm, seed, settings, steps):
        settings["data"] |= {"val_files": "test.parquet", "seed": 43}
        return {0: {SCORE: 0.4}} | steps

    sent(tmp_path, change)
    verdict = section(tree_of(audit("verl", "logs", "-o", "-").out), "verdict")
    assert ["data.val_files", "grpo has 'test.parquet'; tis has 'test.parquet'"] in rows_of(verdict)
    assert ["logs/tis-44.log", "tis", "43, but named 44", "1 to 40", "0.4 at step 0, 0.78 from step 40"] in rows_of(
        verdict
    )
    assert "counted as independent share a seed" in words_of(verdict)


def test_it_needs_no_extra_and_other_commands_ask_for_none(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRAS, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    sent(tmp_path)
    written = run("audit", "verl", "logs", "-o", "-")
    assert written.returncode == 0 and written.stdout.startswith("<!doctype") and written.stdout.endswith("</html>")
    refused = run("report", "logs/tis-43.log")
    assert refused.returncode == 2 and refused.stderr.endswith("rollbook audit verl logs/tis-43.log -o report.html\n")


@pytest.mark.slow
def test_a_logs_text_stays_text_and_its_secrets_stay_out(audit, tmp_path):
    def hostile(arm, seed, settings, steps):
        settings["ray_kwargs"] = {MARKUP: f"</td>{MARKUP}{arm}", "HF_TOKEN": f"hf_private{arm}"}
        steps[40][f"val-core/</title>{MARKUP}/acc/mean@1"] = 0.5

    sent(tmp_path, hostile, file=f"logs/{MARKUP}{{arm}}-{{seed}}.log", name=f"{MARKUP}{{arm}}-{{seed}}")
    audit("verl", "logs", "-o", "report.html")
    assert "hf_private" not in (tmp_path / "report.html").read_text()
    with opened(tmp_path / "report.html", width=390) as page:
        assert page.locator("img, script").count() == 0
        for name in ("verdict", "curves", "differences", "sources"):
            assert MARKUP in page.inner_text(f"#{name}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_page_of_one_log_without_a_configuration_and_of_too_many(audit, tmp_path):
    write(tmp_path / "run.log", log_text(None, metrics(lag=0)))
    assert "No log has a whole configuration" in audit("verl", "run.log", "-o", "-").out
    for seed in range(62):
        write(tmp_path / f"logs/a-{seed}.log", log_text(config(seed), metrics([1], lag=0)))
    assert "2 further runs" in audit("verl", "logs", "-o", "-").out


def test_it_never_replaces_a_log(audit, tmp_path):
    sent(tmp_path, setting("trainer.nnodes", 1))
    before = (tmp_path / "logs/tis-43.log").read_bytes()
    assert "is a log" in audit("verl", "-o", "logs/tis-43.log", "logs/tis-44.log", status=2).err
    assert (tmp_path / "logs/tis-43.log").read_bytes() == before


def test_points_lie_where_the_ticks_say():
    drawn = sketch({"a": {0: 0.0, 5: 0.25, 10: 1.0}, "b": {5: math.nan}})
    across, up = ({text: at for at, text in ticks} for ticks in (drawn.x_ticks, drawn.y_ticks))
    assert drawn.strokes["a"].dots == [(across["0"], up["0"]), (236, 149), (across["10"], up["1"])]
    assert drawn.strokes["b"] == ("", "", [], [236])
    logarithmic = sketch({"a": {1: 1e-4, 2: 0.01, 3: 1.0}}, may_be_logarithmic=True)
    assert [text for _, text in logarithmic.y_ticks] == ["0.0001", "0.001", "0.01", "0.1", "1"]
    assert logarithmic.strokes["a"].dots[1][1] == logarithmic.y_ticks[2][0]


def test_a_long_curve_is_binned_and_keeps_its_spike():
    drawn = sketch({"a": {step: float(step == 777) for step in range(30_000)}})
    stroke, top = drawn.strokes["a"], drawn.y_ticks[-1]
    assert len(stroke.points.split()) == 300 and top[1] == "1" and f",{top[0]:g}" in stroke.band
