"""What a model writes, through every family's parser."""

import json

from rollbook.engine.tool_formats import harmony, hermes, keyed, llama
from rollbook.engine.tool_formats.tags import Tags

PROPERTIES = {"path": {"type": "string"}, "lines": {"anyOf": [{"type": "integer"}, {"type": "array"}]}}
TOOLS = [
    {"function": {"name": "read", "parameters": {"properties": PROPERTIES, "required": ["path", "lines"]}}},
    {"function": {"name": "search_case", "parameters": {"required": ["query"]}}},
]
PARSERS = hermes.parse, keyed.parse_glm, keyed.parse_qwen, llama.parse, Tags().parse
ARGUMENTS = r'{"path": "caf\u00e9 \ud83d\ude00", "lines": [1, 2.5e3, null, {"a": true}]}'


def seeds():
    return [
        text.encode()
        for text in (
            f'First. <tool_call>\n{{"name": "read", "arguments": {ARGUMENTS}}}\n</tool_call>',
            "<tool_call>read\n<arg_key>lines</arg_key>\n<arg_value>[1, 2]</arg_value></tool_call>",
            "<tool_call>\n<function=read>\n<parameter=lines>\n3\n</parameter>\n</function>\n</tool_call>",
            f'<|python_tag|>{{"name": "read", "parameters": {ARGUMENTS}}}; {{"name": "search_case"}}',
            "<read>a.txt\n3</read> <search>ferry</search>",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.read"
            f"<|channel|>commentary json<|message|>{ARGUMENTS}",
        )
    ]


def read(data):
    text = data.decode(errors="replace")
    for kept, calls in [*(parse(text, TOOLS) for parse in PARSERS), harmony.read(text)[1:]]:
        assert len(kept) <= len(text)
        for call in calls:
            assert call.name or call.fault
            json.dumps([call.name, call.arguments, call.fault], ensure_ascii=False, allow_nan=False).encode()
