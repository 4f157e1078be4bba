"""The real agents, with the real templates of models that think."""

import pytest

from tests.support.exactness import assert_exact
from tests.support.families import FAMILIES
from tests.support.outsider import Stage
from tests.support.programs import FERRY, ending, installed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bubblewrap")]


@pytest.mark.parametrize(
    ("kind", "template"),
    [*(("pi", name) for name in ("qwen3", "qwen3_5_think", "glm4moe", "gptoss")), ("mini-swe-agent", "qwen3")],
)
async def test_thoughts_and_calls_come_back_as_one_trace(project, model, kind, template):
    family = FAMILIES[template]
    stage = Stage(project, model, family, True, kind=kind, program=installed(kind))
    look = ("bash", {"command": "cat md/page_0001.md", **({"timeout": 5.0} if kind == "pi" else {})})
    submit = [("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})] * (kind != "pi")
    stage.will_say(
        family.say("", [look], "Whö?\n\nLet me look."),
        family.say("hello", [look] * (1 + family.several_calls), "Again."),
        family.say("Marta", submit, "Done."),
    )
    callback, steps = await stage.play(None, answer="Marta", **FERRY)
    assert (ending(callback), len(callback.traces)) == (("answered", 1), 1)
    assert_exact(callback, steps, model.exchanges)
    assert stage.prompt().count("captain is Marta") == 2 + family.several_calls
