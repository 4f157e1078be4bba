"""Renders a model's Jinja chat template as transformers does, without importing transformers, and with it torch."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rollbook.engine.gateway.conversation import ToolSchema
from rollbook.schemas.errors import ConfigurationError

TemplateMessage = dict[str, Any]


class TemplateRefuses(ConfigurationError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"model: its chat template refuses the conversation: {cause}")


class _GenerationBlock(Extension):
    """`{% generation %}` marks text for trainers, and changes nothing in what is rendered."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, object]) -> None:
        """`variables` are the special tokens by name, and options such as `enable_thinking`."""
        self.source = source
        self.variables = variables
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationBlock]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(variables, raise_exception=_refuse, strftime_now=datetime.now().strftime)
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise ConfigurationError(f"model: its chat template cannot be read: {error}") from None
        self._template.globals = dict(self._template.globals)  # each rendering copies them, and a ChainMap is slow

    def render(self, messages: Sequence[TemplateMessage], tools: Sequence[ToolSchema] = (), prompt: bool = True) -> str:
        """The conversation; with `prompt`, up to where the assistant's next turn begins."""
        try:
            return self._template.render(messages=messages, tools=tools or None, add_generation_prompt=prompt)
        except Exception as error:  # a template is a program, and an agent's tool schema can break it in any way
            raise TemplateRefuses(str(error)[:500] or type(error).__name__) from None
