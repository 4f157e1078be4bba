"""A plain tool loop. It runs in the sandbox, where the environment points OpenAI's client at the gateway."""

import json
import os
from pathlib import Path

import openai

client, model = openai.OpenAI(), os.environ["ROLLBOOK_MODEL"]
messages = json.loads(Path(os.environ["ROLLBOOK_MESSAGES_FILE"]).read_text())
tools = json.loads(Path(os.environ["ROLLBOOK_TOOLS_FILE"]).read_text())

while True:  # the episode ends at the agent's `max_turns`
    reply = client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
    if not reply.tool_calls:
        break
    messages.append(reply)
    for call in reply.tool_calls:
        # The worker makes the call in this episode's session, and answers with the tool's message.
        messages.append(client.post("/tool_calls", body=call.model_dump(), cast_to=object))
