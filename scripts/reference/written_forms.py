"""The keys whose validators take other values than their annotations tell, as JSON Schema."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel

from rollbook.schemas.config import MAY_BE_BLANK, Config
from rollbook.schemas.sections import agent, backends, env, gates, kafka, model, receiver, reward, service

Schema = dict[str, Any]

NULL: Schema = {"type": "null"}
BOOLEAN: Schema = {"type": "boolean"}
WORD: Schema = {"type": ["string", "integer"]}
SIZE: Schema = {
    "title": "size",
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": r"^\s*\d*\.?\d+\s*([KkMmGgTtPpEe][Ii]?)?([Bb]([Ii][Tt])?)?\s*$",
}


def forms_of(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def any_of(*schemas: Schema) -> Schema:
    forms = [form for schema in schemas for form in forms_of(schema)]
    distinct = [form for place, form in enumerate(forms) if form not in forms[:place]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def list_of(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


def _code(title: str) -> Schema:
    # Not \w, which in an editor's regular expressions is ASCII alone.
    return {"title": title, "type": "string", "pattern": r"^[^\s:/-]+:[^\s:/.-]+$"}


def _known_or(code: Schema, known: Iterable[str]) -> Schema:
    return any_of({"enum": [*dict.fromkeys(known)]}, code)


def _not_blank(schema: Schema) -> Schema:
    return any_of(*(form for form in forms_of(schema) if form != NULL))


def _reward(schema: Schema) -> Schema:
    [settings] = [form for form in forms_of(schema) if "properties" in form]
    part = any_of(_REWARD_KIND, settings)
    return any_of(part, list_of(part) | {"minItems": 1}, NULL)


def _gate_prefixes() -> list[str]:
    parts = [code.split(":") for code in gates.SKIPPABLE]
    return sorted({":".join(each[:length]) for each in parts for length in range(1, len(each) + 1)})


_CLASS, _FUNCTION = _code("`module:Class`"), _code("`module:function`")
_REWARD_KIND = _known_or(_FUNCTION, reward.KINDS)
_ENV_KIND = _known_or(_CLASS, env.KINDS)
_SKIPPED = list_of({"title": "codes", "enum": _gate_prefixes()})

# Each turns the schema of a key's annotation into that of what may be written.
WRITTEN: dict[tuple[type[BaseModel], str], Callable[[Schema], Schema]] = {
    **{(Config, key): lambda schema: any_of(schema, NULL) for key in MAY_BE_BLANK},
    (Config, "agent_map"): lambda schema: any_of(schema | {"additionalProperties": WORD}, NULL),
    (Config, "kafka"): _not_blank,
    (Config, "pins"): _not_blank,
    (Config, "frozen"): _not_blank,
    (kafka.KafkaConfig, "tls"): lambda schema: any_of(BOOLEAN, _not_blank(schema)),
    (kafka.KafkaConfig, "sasl"): _not_blank,
    (kafka.SaslConfig, "mechanism"): lambda schema: any_of(
        schema, {"title": "those in lower case", "enum": [name.lower() for name in schema["enum"]]}
    ),
    (model.ModelConfig, "backend"): lambda _: _known_or(_CLASS, backends.BACKENDS),
    (model.ModelConfig, "launch"): lambda schema: any_of(BOOLEAN, schema),
    (model.Launch, "options"): lambda _: list_of({"type": ["string", "number"]}),
    (model.Launch, "gpus"): lambda schema: list_of(any_of(schema["items"]["items"], schema["items"])),
    (model.Sampling, "top_logprobs"): lambda schema: any_of(_not_blank(schema) | {"minimum": 0}, NULL),
    (agent.AgentConfig, "kind"): lambda _: _known_or(_CLASS, agent.KINDS),
    (agent.AgentConfig, "tools"): lambda _: list_of(
        any_of({"title": "tools", "enum": sorted({*agent.BUILTIN_TOOLS, *agent.PI_TOOLS})}, _FUNCTION)
    ),
    (agent.AgentConfig, "reward"): _reward,
    (agent.AgentConfig, "group_reward"): lambda _: any_of(_FUNCTION, NULL),
    (agent.AgentConfig, "command"): lambda _: any_of(WORD, list_of(WORD)),
    (agent.AgentConfig, "env"): lambda schema: any_of(_ENV_KIND, schema),
    (env.EnvConfig, "kind"): lambda _: _ENV_KIND,
    (reward.RewardPart, "kind"): lambda _: _REWARD_KIND,
    (service.ServiceConfig, "code"): lambda _: any_of(_CLASS, NULL),
    (gates.GateConfig, "custom"): lambda _: list_of(_FUNCTION),
    (gates.GateConfig, "skip"): lambda _: _SKIPPED,
    (gates.PolarRules, "skip"): lambda _: _SKIPPED,
    (receiver.ReceiverConfig, "run"): lambda _: any_of(WORD, NULL),
}
