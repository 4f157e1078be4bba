"""A real Polar delivers to the receiver. `make test-polar POLAR=CHECKOUT` runs this."""

import json

import pytest

import rollbook
from rollbook.pins.hashes import text_hash
from rollbook.schemas.sections.receiver import TOKEN_VARIABLE
from tests.support.deliveries import counts, post, start_receiver
from tests.support.polar import END_OF_TURN, GENERATION_PROMPT, TURN, fetch, running_polar
from tests.support.project import Project, wait_until

pytestmark = pytest.mark.polar

TOKEN = "0123456789abcdef"
SYSTEM = "Answer in one word."
GATES = {"polar": {"skip": ["G1", "G3", "G5", "G7:missing_evidence:settings", "G7:settings_hash_not_approved"]}}
AGENT = r"""
ask() {
    curl -sSf --noproxy '*' "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
        -H 'Content-Type: application/json' -d "{\"model\": \"scripted\", \"messages\": [$1]}"
}
first='{"role": "system", "content": "'$SYSTEM'"}, {"role": "user", "content": "'$SESSION_ID'"}'
ask "$first" && ask "$first"', {"role": "assistant", "content": "Marta."}, {"role": "user", "content": "Sure?"}'
"""


@pytest.fixture(scope="module")
def polar(tmp_path_factory):
    with running_polar(tmp_path_factory.mktemp("polar")) as running:
        yield running


@pytest.fixture
def pinned(tmp_path, capfd, monkeypatch, log_settings):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    approved = {"system_prompt_hash": [text_hash(SYSTEM)], "g6_expected_tail_ids": [GENERATION_PROMPT]}
    (tmp_path / "pins.json").write_text(json.dumps({"format": "gsj-pins/1", "pins": approved}))
    made = Project(tmp_path, capfd, {"pins": "pins.json", "gates": GATES, **log_settings})
    yield made
    made.close()


def test_polars_episodes_reach_a_subscriber_token_for_token(polar, pinned):
    polar_url, image, calls = polar
    server, url = start_receiver(pinned, "receiver")
    in_query = f"{url}?run=live&samples=2&token={TOKEN}"
    in_userinfo = url.replace("//", f"//polar:{TOKEN}@") + "?run=live&samples=2"

    def submit(task_id, callback_url, system=SYSTEM, **metadata):
        task = {"task_id": task_id, "instruction": "Who is the captain?", "num_samples": 2, "metadata": metadata}
        task |= {"runtime": {"image": image}, "callback_url": callback_url, "timeout_seconds": 120}
        task |= {"agent": {"harness": "shell", "custom_shell": {"command": AGENT, "env": {"SYSTEM": system}}}}
        task |= {"builder": {"strategy": "prefix_merging"}, "evaluator": {"strategy": "session_completed"}}
        fetch(f"{polar_url}/rollout/task/submit", task)

    submit("stated", in_query, policy_version=3)
    submit("unstated", in_userinfo)
    submit("unapproved", in_query, system="Answer at length.")
    with rollbook.connect(pinned.file) as book:
        batches = book.subscribe("live", groups_per_batch=2, timeout=200)
        batch = next(batches)
        wait_until(lambda: pinned.value("SELECT count(*) FROM episodes") == 6)
        book.seal("live")
        assert list(batches) == []

    versions = {group[0].task_id: [episode.policy_version for episode in group] for group in batch.groups}
    assert versions == {"stated": [3, 3], "unstated": [None, None]}
    between = [TURN, *b"user\nSure?", END_OF_TURN, *GENERATION_PROMPT]
    for episode in batch.episodes:
        first, second = (call for call in calls if call["messages"][1]["content"] == episode.polar_result["session_id"])
        [trace], zeros = episode.traces, [0] * len(between)
        assert trace.prompt_ids.tolist() == first["prompt"]
        assert trace.response_ids.tolist() == first["sampled"] + between + second["sampled"]
        assert trace.response_logprobs.tolist() == first["logprobs"] + zeros + second["logprobs"]
        assert trace.loss_mask.tolist() == [1] * len(first["sampled"]) + zeros + [1] * len(second["sampled"])
        assert episode.reward == 1
    found = pinned.sql("SELECT DISTINCT task_id, code FROM findings")
    assert found == [{"task_id": "unapproved", "code": "G2:system_prompt_hash_not_approved"}]

    # What Polar tells of a task can be posted as it is, to make up for a delivery that failed.
    again = fetch(f"{polar_url}/rollout/task/stated")
    assert post(url, again, f"run=live&token={TOKEN}") == counts(2)
    server.terminate()
    assert TOKEN not in "".join(server.communicate())
