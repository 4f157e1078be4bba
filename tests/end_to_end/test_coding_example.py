from tests.support.examples import use_example
from tests.support.scripted import follow_script, script
from tests.support.tiny_tokenizer import decode, encode


def test_the_example_is_graded_by_its_hidden_tests(project, model, bubblewrap):
    fix = "<bash>sed -i 's/a - b/a + b/' calc.py</bash>"

    def respond(request):
        return follow_script({**request, "prompt": encode(script(fix, "done") + decode(request["prompt"]))})

    model.respond = respond
    project.cli("run", use_example(project, "coding"), "--run", "coding")
    assert project.sql("SELECT task_id, accepted, reward FROM episodes ORDER BY 1") == [
        {"task_id": "add", "accepted": True, "reward": 1},
        {"task_id": "slug", "accepted": True, "reward": 0},
    ]
    assert project.value("SELECT count(DISTINCT fingerprint) FROM tasks") == 2
    (project.folder / "slug/hidden/test_slug.py").write_text("# easier\n")
    refused = project.cli("submit", project.folder / "tasks.jsonl", "--run", "coding", status=2)
    assert "line 2: run 'coding' already has another task with the id 'slug': workspace_json was" in refused.err
