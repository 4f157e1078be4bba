"""Three small agents with one interface, each over its API maker's client and with that API's own history.

`history` has an entry for each thing that was said: a list of the native messages or items that stand for it. To
rewrite a conversation, change that list (`del driver.history[1]`), or use `edit`.
"""

import copy
import functools
import json
from dataclasses import dataclass

import anthropic
import httpx2
import openai

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
WAYS = ("object", "dump", "dump_without_nulls")  # in which users put a reply into their history


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    calls: list  # of (id, name, arguments)
    cut: bool  # by the length limit
    prompt_tokens: int
    sampled_tokens: int


@functools.cache
def _tls():
    return httpx2.create_ssl_context()  # never used, but each client would spend 20 ms on its own


class Driver:
    """`base_url` is the door's, without /v1. `tools` are in the Chat Completions shape. `settings` go into the body."""

    def __init__(self, base_url, key, tools=(), stream=False, **settings):
        http = httpx2.AsyncClient(verify=_tls(), trust_env=False, timeout=60)
        self.client = self.connect(
            base_url, api_key=key, http_client=http, max_retries=0, _strict_response_validation=True
        )
        self.tools = list(tools)
        self.stream = stream
        self.settings = settings
        self.stops = []
        self.history = []
        self.response = None  # the client's own object for the last reply
        self._last = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        await self.client.close()

    def system(self, text):
        self.history.append([{"role": "system", "content": text}])

    def user(self, text):
        self.history.append([{"role": "user", "content": text}])

    def edit(self, index, text):
        """Replaces an entry with a plain message of the same role, or a result of the same call."""
        first = _plain(self.history[index][-1])
        if call_id := self.answered_call(first):
            self.history[index] = [self.result_entry(call_id, text)]
        else:
            self.history[index] = [{"role": first.get("role", "assistant"), "content": text}]

    def result(self, call_id, text):
        self.history.append([self.result_entry(call_id, text)])

    def fork(self):
        """A driver with a copy of the history, on the same client: closing one closes both."""
        other = copy.copy(self)
        other.history, other.tools = [list(entry) for entry in self.history], list(self.tools)
        return other

    async def ask(self, way="object", respace=False, drop_reasoning=False, null_content=False):
        """Appends the reply. The options re-serialise it as agents do; `respace` also reverses the arguments' order."""
        self._last = self.request([item for entry in self.history for item in entry])
        reply = await self.retry()
        said = self.said(self.response)
        if way != "object" or respace or drop_reasoning or null_content:
            said = [item.model_dump(exclude_none=way == "dump_without_nulls", warnings=False) for item in said]
            said = self.reserialised(said, respace, drop_reasoning, null_content)
        self.history.append(self.turn(said))
        return reply

    async def retry(self):
        """Sends the last request again, and leaves the history as it is."""
        self.response = await self.send({"model": "any", **self._last, "extra_body": self.settings})
        return self.reply(self.response)

    def connect(self, base_url, **options):
        return openai.AsyncOpenAI(base_url=f"{base_url}/v1", **options)

    def turn(self, said):
        return said


def _plain(item):
    return item if isinstance(item, dict) else item.model_dump(warnings=False)


def _reversed(arguments):
    return dict(reversed(arguments.items()))


def _respaced(text):
    return json.dumps(_reversed(json.loads(text)), indent=1)


class ChatDriver(Driver):
    def result_entry(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def answered_call(self, item):
        return item.get("tool_call_id")

    def request(self, messages):
        return {"messages": messages, "tools": list(self.tools) or openai.omit, "stop": list(self.stops) or openai.omit}

    async def send(self, request):
        if not self.stream:
            return await self.client.chat.completions.create(**request)
        async with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            try:
                return await stream.get_final_completion()
            except openai.LengthFinishReasonError as error:
                return error.completion

    def said(self, response):
        return [response.choices[0].message]

    def reply(self, response):
        [choice], usage = response.choices, response.usage
        message = choice.message
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
        reasoning, cut = getattr(message, "reasoning_content", ""), choice.finish_reason == "length"
        return Reply(message.content or "", reasoning, calls, cut, usage.prompt_tokens, usage.completion_tokens)

    def reserialised(self, said, respace, drop_reasoning, null_content):
        [message] = said
        for call in (message.get("tool_calls") or ()) if respace else ():
            call["function"]["arguments"] = _respaced(call["function"]["arguments"])
        if drop_reasoning:
            message.pop("reasoning_content", None)
        if null_content:
            message["content"] = message.get("content") or None
        return said


class ResponsesDriver(Driver):
    def result_entry(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def answered_call(self, item):
        return item["call_id"] if "output" in item else None

    def request(self, items):
        return {"input": items, "tools": [{"type": "function", **tool["function"]} for tool in self.tools]}

    async def send(self, request):
        if self.stops:  # not in OpenAI's API, but in vLLM's
            request["extra_body"] = {**request["extra_body"], "stop": self.stops}
        if not self.stream:
            return await self.client.responses.create(**request)
        async with self.client.responses.stream(**request) as stream:
            async for event in stream:
                if event.type == "response.incomplete":
                    return event.response
            return await stream.get_final_response()

    def said(self, response):
        return list(response.output)

    def reply(self, response):
        output, usage = response.output, response.usage
        reasoning = "".join(part.text for item in output if item.type == "reasoning" for part in item.content)
        calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in output if c.type == "function_call"]
        cut = response.status == "incomplete"
        return Reply(response.output_text, reasoning, calls, cut, usage.input_tokens, usage.output_tokens)

    def reserialised(self, said, respace, drop_reasoning, null_content):
        for item in said:
            if respace and item["type"] == "function_call":
                item["arguments"] = _respaced(item["arguments"])
                del item["id"]
            if null_content and item["type"] == "message":
                item["content"] = item["content"][0]["text"] or None
        return [item for item in said if not (drop_reasoning and item["type"] == "reasoning")]


class MessagesDriver(Driver):
    def connect(self, base_url, **options):
        return anthropic.AsyncAnthropic(base_url=base_url, **options)

    def result_entry(self, call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    def answered_call(self, item):
        return item["role"] == "user" and isinstance(item["content"], list) and item["content"][0]["tool_use_id"]

    def request(self, messages):
        request = {"max_tokens": 1024, "messages": [], "stop_sequences": list(self.stops) or anthropic.omit}
        if messages and messages[0]["role"] == "system":
            request["system"], messages = messages[0]["content"], messages[1:]
        for message in messages:
            earlier = request["messages"][-1] if request["messages"] else None
            if (
                earlier and self.answered_call(earlier) and self.answered_call(message)
            ):  # one turn's results go together
                request["messages"][-1] = {"role": "user", "content": earlier["content"] + message["content"]}
            else:
                request["messages"].append(message)
        functions = [tool["function"] for tool in self.tools]
        request["tools"] = [{"input_schema" if k == "parameters" else k: v for k, v in f.items()} for f in functions]
        return request

    async def send(self, request):
        if not self.stream:
            return await self.client.messages.create(**request)
        async with self.client.messages.stream(**request) as stream:
            return await stream.get_final_message()

    def said(self, response):
        return list(response.content)

    def turn(self, said):
        return [{"role": "assistant", "content": said}]

    def reply(self, response):
        blocks, usage = response.content, response.usage
        text = "".join(block.text for block in blocks if block.type == "text")
        reasoning = "".join(block.thinking for block in blocks if block.type == "thinking")
        calls = [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]
        cut = response.stop_reason == "max_tokens"
        return Reply(text, reasoning, calls, cut, usage.input_tokens, usage.output_tokens)

    def reserialised(self, said, respace, drop_reasoning, null_content):
        for block in said:
            if respace and block["type"] == "tool_use":
                block["input"] = _reversed(block["input"])
        said = [block for block in said if not (drop_reasoning and block["type"] == "thinking")]
        return [block for block in said if not (null_content and block.get("text") == "")]


DRIVERS = {"chat": ChatDriver, "responses": ResponsesDriver, "messages": MessagesDriver}
