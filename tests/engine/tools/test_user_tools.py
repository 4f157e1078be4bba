import asyncio
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from rollbook.engine.engine import open_engine
from rollbook.engine.scope import ToolError
from rollbook.engine.tools.builtin import TOOLS, tools_of
from rollbook.schemas.errors import ConfigurationError
from tests.support.episodes import tool_outputs
from tests.support.modules import write_module
from tests.support.scripted import call

IMPORTS = """
import asyncio, dataclasses, datetime, decimal, enum, functools, pathlib, sys, threading, traceback
from typing import Annotated, Literal
import numpy
from pydantic import BaseModel, Field
from rollbook.schemas.errors import ToolCrashed
"""
TRIP = '''
class Mode(enum.Enum):
    RAIL = "rail"
    SEA = "sea"

class Stop(BaseModel):
    title: str = Field(description="Where.")
    day: datetime.date | None = None
    then: "Stop | None" = None

def f(
    stops: "list[Stop]",
    json,
    /,
    mode: Mode = Mode.RAIL,
    *,
    seats: Literal[1, 2] = 1,
    budget: Annotated[float, "In euros.", Field(gt=0)] = 9.5,
    _note: str = None,
    key: int | str = Field("a", description="Any."),
    tries=3,
    **rest,
) -> "NotImported":
    """Plan a trip.

    It is not booked.

    Args:
        stops (list): In order,
            from the first.
        budget: Not this.

    Returns:
        The plan.
    """
    return repr((stops, json, mode, seats, budget, _note, key, tries))
'''


@pytest.fixture
def define(project, monkeypatch):
    """Configures the function `f` of this source as the agent's tool, and gives the tool."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def define(source, *others):
        project.configure(agents={"reader": {"tools": [*others, f"{write_module(project, IMPORTS + source)}:f"]}})
        return tools_of(project.config, "reader")["f"]

    return define


@pytest.fixture
def told(project):
    async def told(tool, **arguments):
        try:
            return await tool.call(SimpleNamespace(limits=project.config.sandbox), arguments)
        except ToolError as error:
            return f"Error: {error}"

    return told


def test_the_schema_comes_from_the_signature_and_the_docstring(define):
    stop = {
        "title": {"type": "string", "description": "Where."},
        "day": {"type": "string", "format": "date"},
        "then": {"type": "object"},
    }
    stops = {"type": "array", "items": {"type": "object", "properties": stop, "required": ["title"]}}
    properties = {
        "stops": stops | {"description": "In order, from the first."},
        "json": {},
        "mode": {"type": "string", "enum": ["rail", "sea"], "default": "rail"},
        "seats": {"type": "integer", "enum": [1, 2]},
        "budget": {"type": "number", "default": 9.5, "description": "In euros.", "exclusiveMinimum": 0},
        "_note": {"type": "string"},
        "key": {"type": ["integer", "string"], "default": "a", "description": "Any."},
        "tries": {"type": "number", "default": 3},
    }
    assert define(TRIP).schema["function"] == {
        "name": "f",
        "description": "Plan a trip.\n\nIt is not booked.",
        "parameters": {"type": "object", "properties": properties, "required": ["stops", "json"]},
    }


@pytest.mark.parametrize(
    ("source", "description"),
    [
        ('def f(a: int):\n """Do.\n\n :param a: This.\n """', "Do."),
        ('def f(a: int):\n """Do.\n\n Parameters\n ----------\n a : int\n     This.\n """', "Do."),
        ('def f(a: Annotated[int, "This."]):\n """Do.\n\n Args:\n     no colon\n """', "Do.\n\nArgs:\n    no colon"),
        ('def g(a: "Annotated[int, \'This.\']", key): "Do."\nf = functools.partial(g, key="SECRET")', "Do."),
        ('class G:\n "Do."\n def __call__(self, a: "Annotated[int, \'This.\']"): ...\nf = G()', "Do."),
        ('class G:\n def g(self, a: Annotated[int, "This."]): "Do."\nf = G().g', "Do."),
        ("@functools.cache\ndef f(a: \"Annotated[int, 'This.']\"): ...", ""),
    ],
)
def test_other_ways_to_write_one(define, source, description):
    function = define(source).schema["function"]
    assert function["description"] == description
    assert function["parameters"]["properties"] == {"a": {"type": "integer", "description": "This."}}


def test_a_default_that_is_a_path_or_no_json_is_not_shown(define):
    tool = define("def f(a=pathlib.Path(__file__), b: str = __file__, c: float = float('inf'), d=object()): ...")
    assert "default" not in json.dumps(tool.schema)


@pytest.mark.parametrize("name", ["gptoss", "qwen3", "qwen3_coder", "llama3_1", "glm4moe", "gemma4"])
def test_real_templates_render_the_schema(define, name):
    template = (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()
    messages, tools = [[{"role": "user", "content": "Hello."}]], [define(TRIP).schema]
    [text], _ = render_jinja_template(messages, tools, chat_template=template, bos_token="", eos_token="")
    assert all(word in text for word in ("Plan a trip.", "In euros.", "sea"))


def test_a_built_in_tools_schema_is_as_it_was_released():
    assert json.dumps(TOOLS["search_case"].schema) == (
        '{"type": "function", "function": {"name": "search_case", "description": "Search the pages of the case.", '
        '"parameters": {"type": "object", "properties": {"query": {"type": "string"}, "k": {"type": "integer"}}, '
        '"required": ["query"]}}}'
    )


async def test_arguments_arrive_as_their_types(define, told):
    stops = [{"title": "Oslo", "day": "2020-01-02"}]
    assert await told(define(TRIP), stops=stops, json=[1], mode="sea", budget=2, _note=None) == (
        "([Stop(title='Oslo', day=datetime.date(2020, 1, 2), then=None)], [1], <Mode.SEA: 'sea'>, 1, 2.0, None, 'a', 3)"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"stops": [{}]}, "stops.0.title: is required"),
        ({"budget": "5"}, "budget: should be a valid number"),
        ({"budget": 0}, "budget: should be greater than 0"),
        ({"mode": "air"}, "mode: should be 'rail' or 'sea'"),
        ({"seat": 1}, "seat: unknown key (did you mean 'seats'?)"),
    ],
)
async def test_bad_arguments_are_an_observation(define, told, arguments, cause):
    output = await told(define(TRIP), **{"stops": [], "json": 0, **arguments})
    assert output.startswith(f"Error: bad arguments for f: {cause}")


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("'Märta \\ud800'", "Märta ?"),
        ("None", "null"),
        ("[]", "[]"),
        ("b'a\\xff'", "a\ufffd"),
        ("{'ä': (1, {3, 2}), 'b': b'x'}", '{"ä": [1, [2, 3]], "b": "x"}'),
        ("{(1, 2): 3}", "{(1, 2): 3}"),
        ("{'a': numpy.arange(2), 'b': numpy.float32(0.5)}", '{"a": [0, 1], "b": 0.5}'),
        ("datetime.date(2020, 1, 2)", "2020-01-02"),
        ("[decimal.Decimal('1.10')]", '["1.10"]'),
        ("dataclasses.make_dataclass('A', ['a'])(1)", '{"a": 1}'),
        ("__import__('pydantic').create_model('A', a=(int, 1))()", '{"a": 1}'),
        ("type('A', (), {'__str__': lambda _: 'an A'})()", "an A"),
        ("iter(int, 1)", "[" + "0, " * 16 + "\n[output truncated]"),
        ("'ä' * 99", "ä" * 24 + "\n[output truncated]"),
    ],
)
async def test_any_result_becomes_bounded_text(project, define, told, result, text):
    project.configure(sandbox={"max_output_bytes": 49})
    assert await told(define(f"async def f(): return {result}")) == text


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("raise ValueError('no such city')", "ValueError: no such city"),
        ("{}['a']", "KeyError: 'a'"),
        ("raise TimeoutError", "TimeoutError"),
        ("sys.exit(2)", "SystemExit(2)"),
        ("open(__file__ + '/a')", 'NotADirectoryError: [Errno 20] Not a directory: ".../MODULE.py/a"'),
        ("open('/usr/lib/absent/a.db')", "FileNotFoundError: [Errno 2] No such file or directory: '.../a.db'"),
        ("raise OSError('GET /api/v1/a, or 1/2')", "OSError: GET /api/v1/a, or 1/2"),
        (
            "try: 1 / 0\n except Exception: raise OSError(traceback.format_exc())",
            "OSError: ZeroDivisionError: division by zero",
        ),
    ],
)
async def test_an_exception_is_an_observation_without_folders_or_a_traceback(project, define, use, body, error):
    define(f"def f():\n {body}")
    module = project.config.agents["reader"].tools[0].partition(":")[0]
    assert await use(call("f")) == [f"Error: {error.replace('MODULE', module)}"]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def f(): raise ToolCrashed('the database is down')", "the tool f failed: the database is down"),
        ("def f(): threading.Event().wait()", "sandbox.command_timeout"),
        ("async def f(): await asyncio.Event().wait()", "sandbox.command_timeout"),
    ],
)
async def test_a_crash_or_a_hang_is_not_a_zero(project, define, play, source, error):
    project.configure(sandbox={"command_timeout": 0.05 if "timeout" in error else 99})
    define(source)
    outcome = (await play(call("f"), "x", answer="x"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ("tool_error", None) and error in outcome.error


@pytest.mark.parametrize("keyword", ["def", "async def"])
async def test_a_tool_that_blocks_does_not_stall_other_episodes(project, define, keyword):
    define(f"all_in = threading.Barrier(3)\n{keyword} f(): return all_in.wait(25)")
    async with open_engine(project.config) as engine:
        outputs = await asyncio.gather(*(tool_outputs(engine, call("f")) for _ in range(3)))
    assert sorted(outputs) == [["0"], ["1"], ["2"]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(*words): ...", r"cannot give \*words"),
        ("f = 3", "not a callable"),
        ("class f: ...", "a tool is a function"),
        ("def f(a: 'Absent'): ...", "'Absent' is not defined"),
        ("def f(a: threading.Event): ...", "threading.Event'>$"),
        ("def g(): ...", "no attribute 'f'"),
    ],
)
def test_a_function_that_cannot_be_a_tool_stops_the_worker(define, source, cause):
    with pytest.raises(ConfigurationError, match=rf"agents\.reader\.tools: cannot use \w+:f: .*{cause}"):
        define(source)


def test_two_tools_of_one_name_stop_the_worker_but_one_tool_twice_does_not(project, define):
    define("def f(): ...", "read", "read")
    with pytest.raises(ConfigurationError, match="second tool named 'f'"):
        define("def f(): ...", *project.config.agents["reader"].tools)
