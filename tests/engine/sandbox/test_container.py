import pytest

from rollbook.schemas.errors import ConfigurationError
from tests.support import containers
from tests.support.scripted import call

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def contained(project, container):
    project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox=container)


async def test_a_tasks_own_image_is_used_even_if_it_has_no_bash(shell):
    with containers.image("sh cat ls sleep", {"tool": b"from the image", "workspace/stale": b""}) as image:
        outputs = await shell("cat /tool", "ls", "while :; do sleep 99 & done", "cat /proc/[0-9]*/comm", image=image)
    assert outputs[:2] == ["from the image", "md\nout\n"] and "sleep" not in outputs[3]
    assert "fork" in outputs[2] or "processes" in outputs[2]
    assert "No such file" in (await shell("cat /tool"))[0]


@pytest.mark.parametrize("image", ["localhost/rollbook-test:absent", "--privileged"])
async def test_an_image_that_cannot_run_fails_its_episode_alone(play, image):
    callback, _ = await play(call("bash", command="ls"), "x", answer="x", image=image)
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("sandbox_error", None)
    assert image in callback.outcome.error


async def test_a_default_image_that_cannot_run_stops_the_worker(project, container, play):
    project.configure(sandbox={**container, "image": "localhost/rollbook-test:absent"})
    with pytest.raises(ConfigurationError, match="rollbook-test:absent"):
        await play("x")


@pytest.mark.parametrize(("row", "cause"), [({}, "names none"), ({"image": "oci:/etc"}, "should be an image's name")])
def test_a_row_without_a_usable_image_is_refused_before_any_work(project, container, row, cause):
    project.configure(sandbox={**container, "image": None})
    refusal = project.cli("submit", project.tasks([{"prompt": "?", **row}]), "--run", "r", status=2).err
    assert "line 1: image:" in refusal and cause in refusal
