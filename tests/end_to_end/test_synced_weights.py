"""Versions that a trainer syncs itself, across restarts of the server and of the worker."""

import asyncio
import shlex

import pytest

import rollbook
from tests.end_to_end.test_policies import ONE_TURN, episodes, hold_cause, sampled, spans, status
from tests.support.project import finish, wait_until
from tests.support.scripted import MODEL


def stop(worker):
    worker.terminate()
    finish(worker)


def labels(project):
    return project.value("SELECT count(*) FROM policies")


@pytest.mark.parametrize("published", ["to a worker", "to none"])
def test_a_new_worker_does_not_take_a_restarted_server_for_the_synced_version(project, model, published):
    worker = project.serve() if published == "to a worker" else None
    with rollbook.connect(project.file) as book:
        model.weights = "seventh"
        book.publish_policy("p", 7)
        worker = worker or project.serve()
        assert spans(sampled(book, "before", "p")) == [(7, 7)]
        stop(worker)
        model.restart()
        project.serve()
        book.submit([ONE_TURN], run="after", policy="p")
        assert "publish the version again" in hold_cause(project, "after") and model.weight_version == "default"
        model.weights = "seventh"
        book.publish_policy("p", 7)
        assert [spans(episode) for episode in episodes(book, "after")] == [[(7, 7)]]
    assert model.sampled_under == ["seventh"] * 2


@pytest.mark.parametrize("dev_mode", [True, False])
def test_a_new_worker_goes_on_with_a_server_that_still_has_the_synced_version(project, model, dev_mode):
    model.dev_mode = dev_mode
    with rollbook.connect(project.file) as book:
        book.publish_policy("p", 7)
    for run in ("first", "second"):
        project.cli("run", project.tasks([ONE_TURN]), "--run", run, "--policy", "p")
        assert [row["policy_version"] for row in project.exported(run)] == [7]


@pytest.mark.parametrize(("told", "was_sampled"), [("7", True), ("default", True), ("default", False)])
def test_a_new_worker_does_not_take_synced_weights_for_the_starting_model(project, model, told, was_sampled):
    model.weights, model.weight_version = "seventh", told
    with rollbook.connect(project.file) as book:
        book.publish_policy("p", 7)
    if was_sampled:
        project.cli("run", project.tasks([ONE_TURN]), "--run", "p")
    else:
        project.cli("sampling", "release", "p")
    project.cli("run", project.tasks([ONE_TURN]), "--run", "baseline")
    assert model.sampled_under == ["seventh"] * was_sampled + [MODEL]


NO_LOAD = """
from tests.support.tiny_tokenizer import END

class Sampler:
    context_window, logprob_mode = 9000, "raw"

    def sample(self, request):
        return [END], [-1.0]
"""


@pytest.mark.parametrize(("backend", "is_new_worker"), [("vllm", False), ("vllm", True), ("own", True)])
def test_a_server_that_cannot_tell_is_freed_by_the_command_that_the_hold_names(
    project, model, backend, is_new_worker, monkeypatch, pytestconfig
):
    model.dev_mode = False
    if backend == "own":
        monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        (project.folder / "own.py").write_text(NO_LOAD)
        project.configure(model={"name": "own", "backend": "own:Sampler", "tokenizer": "tokenizer"})
    worker = project.serve()
    with rollbook.connect(project.file) as book:
        book.publish_policy("my policy", 1)
        if is_new_worker:
            stop(worker)
            project.serve()
        book.submit([ONE_TURN], run="second")

        def follow_advice(words):
            [cause] = wait_until(
                lambda: [row["cause"] for row in status(project)["held_back"] if words in row["cause"]]
            )
            project.cli(*shlex.split(cause.split("`")[-2])[1:])

        follow_advice("holds the model server")
        follow_advice("Restart it")
        assert [spans(episode) for episode in episodes(book, "second")] == [[(0, 0)]]
        book.submit([ONE_TURN], run="eval", policy="my policy")
        assert "Publish it again" in hold_cause(project, "eval")


def test_a_repeat_keeps_its_label_only_while_nothing_can_have_been_sampled(project, model):
    async def rank(version):
        async with rollbook.connect_async(project.file) as book:
            await book.publish_policy("p", version)

    async def ranks():
        await asyncio.gather(rank(2), rank(2), rank(2))

    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit([{**ONE_TURN, "id": "a"}], run="p", keep_open=True)
        wait_until(lambda: model.exchanges)
        book.pause_sampling()
        for _ in range(3):
            model.restart()  # so each repeat has to reach the worker
            book.publish_policy("p", 1)
        book.resume_sampling()
        assert spans(sampled(book, "first", "p")) == [(1, 1)] and labels(project) == 1
        book.publish_policy("p", 1)  # as a restored trainer might, with other weights
        assert spans(sampled(book, "restored", "p")) == [(1, 1)] and labels(project) == 2
    assert len({request.get("cache_salt") for request, _ in model.exchanges}) == 3
    asyncio.run(ranks())
    assert labels(project) == 3
