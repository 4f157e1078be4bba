def test_one_of_a_thing_is_counted_in_the_singular(project):
    (tasks := project.folder / "one.jsonl").write_text('{"prompt": "Hello", "agent": "reader"}\n')
    assert project.cli("run", tasks, "--run", "one").out.startswith("one: 1 episode, 1 accepted")
    assert "Exported 1 episode as" in project.cli("export", "one", "-o", project.folder / "out.jsonl").err
    assert "1 episode and 0 artifacts archived" in project.cli("prune", "one", "-o", project.folder / "archive").out
