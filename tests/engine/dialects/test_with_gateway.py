"""The makers' clients, the real gateway and the scripted model."""

import asyncio

import anthropic
import openai
import pytest

from rollbook.engine.backends.starting import open_model
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.gateway.sampler import Terms
from rollbook.engine.journal import Journal
from rollbook.engine.tokens.renderer import Renderer
from rollbook.schemas.events import Attempt
from tests.support.scripted import call, script

TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}}]


@pytest.fixture
async def chat(project):
    async def write(step):
        pass

    project.configure(sampling={"max_tokens": 500})
    async with open_model(project.config) as model:
        journal = Journal(Attempt(run="run", episode_id="e", attempt=1), write)
        gateway = Gateway(model, Renderer(model.tokenizer, "hermes"), journal, Terms(seed=0, max_turns=8))
        yield gateway
        await gateway.close()


async def test_a_reserialised_episode_with_retries_is_one_trace(drive, chat, model, dialect, stream):
    driver = drive(dialect, tools=TOOLS, stream=stream)
    driver.edit(0, script("Two. " + call("read", b=5.0, a="é") + call("read"), call("read", n=3**50), "", "done"))
    for calls in (2, 1, 0, 0):
        reply = await driver.ask(respace=True, null_content=True)
        assert len(reply.calls) == calls and await driver.retry() == reply
        for call_id, _, _ in reversed(reply.calls):
            driver.result(call_id, "a result")
        if not calls:
            driver.user("go on")
    [trace] = chat.traces()
    sampled = [token for _, reply in model.exchanges for token in reply["choices"][0]["token_ids"]]
    assert (reply.text, len(model.exchanges)) == ("done", 4)
    assert trace.response_ids[trace.loss_mask == 1].tolist() == sampled


async def test_a_client_that_hangs_up_and_asks_again_gets_the_one_sample(drive, model, dialect, stream):
    loop, sampling = asyncio.get_running_loop(), asyncio.Event()
    model.holds = lambda request: loop.call_soon_threadsafe(sampling.set)
    driver = drive(dialect, stream=stream)
    asking = asyncio.create_task(driver.ask())
    await sampling.wait()
    asking.cancel()
    await asyncio.wait([asking])
    model.released.set()
    assert (await driver.retry()).text == "hello" and len(model.exchanges) == 1


async def test_too_long_a_prompt_is_the_apis_own_error_and_reaches_no_model(drive, model, dialect):
    driver = drive(dialect, stream=True)
    driver.user("\x01" * 110_000)
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="prompt is too long"):
        await driver.ask()
    assert model.exchanges == []


async def test_anthropics_tool_runner_does_without_a_thread(drive, chat, stream):
    @anthropic.beta_async_tool
    async def read(path: str = "nothing") -> str:
        """Reads."""
        return f"text of {path}"

    messages = [{"role": "user", "content": script(call("read", path="a"), call("read"), "done")}]
    runner = drive("messages").client.beta.messages.tool_runner(
        model="m", max_tokens=9, messages=messages, tools=[read], stream=stream
    )
    assert (await runner.until_done()).content[0].text == "done"
    assert [said.content for said in chat.conversation if said.role == "tool"] == ["text of a", "text of nothing"]
    assert len(chat.traces()) == 1 and chat.refusal is None


async def test_a_request_that_only_warms_the_cache_is_no_turn(drive, chat, model, stream):
    driver = drive("messages", stream=stream, max_tokens=0)
    warming = await driver.ask()
    assert (driver.response.content, warming.cut, warming.sampled_tokens) == ([], True, 0)
    assert model.exchanges == chat.traces() == []
    assert (await drive("messages").ask()).prompt_tokens == warming.prompt_tokens
