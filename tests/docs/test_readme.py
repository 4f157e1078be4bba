from tests.docs.markdown import ROOT, blocks


def test_the_readmes_trainer_runs(project, monkeypatch):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}] * 3), "--run", "first")
    monkeypatch.chdir(project.folder)
    exec(next(block.text for block in blocks(ROOT / "README.md") if block.language == "python"), {})
    assert project.sql("SELECT metrics['reward'] AS reward FROM updates") == [{"reward": 1}] * 2
