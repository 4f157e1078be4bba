"""What a user's function takes, read from its signature and docstring, and put as chat templates can render it."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import Field, create_model
from pydantic.fields import FieldInfo

from rollbook.schemas.errors import did_you_mean

Schema = dict[str, Any]

_TYPES_OF_DEFAULTS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class Signature:
    """Raises an exception, of any kind, for a function that cannot be a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        inner, fixed = _unwrapped(function)
        if inspect.isclass(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("a tool is a function that returns its result")
        self._signature = inspect.signature(function)
        parameters = [p for p in self._signature.parameters.values() if p.name not in fixed and p.kind != p.VAR_KEYWORD]
        if starred := [p.name for p in parameters if p.kind == p.VAR_POSITIONAL]:
            raise TypeError(f"a model names each argument, so it cannot give *{starred[0]}; take a list")
        self._parameters = {p.name: p for p in parameters}
        self.description, explained = _read_docstring(inspect.getdoc(inner) or "")
        # Under other names, since `json`, `copy` and `_x` cannot be a model's fields.
        fields: dict[str, Any] = {f"field{number}": _field(p, inner) for number, p in enumerate(parameters)}
        self._model = create_model("arguments", **fields)
        with warnings.catch_warnings(action="ignore"):  # of a default that is no JSON value, and is left out
            whole = self._model.model_json_schema()
        properties = _simplified(whole, whole.get("$defs", {}))["properties"]
        for name, schema in properties.items():
            if "description" not in schema and explained.get(name):
                schema["description"] = explained[name]
            if not schema.keys() & {"type", "anyOf"} and type(schema.get("default")) in _TYPES_OF_DEFAULTS:
                schema["type"] = _TYPES_OF_DEFAULTS[type(schema["default"])]
        self.required: list[str] = whole.get("required", [])
        self.parameters: Schema = {"type": "object", "properties": properties, "required": self.required}

    def bind(self, arguments: dict[str, Any]) -> inspect.BoundArguments:
        """Raises KeyError with the cause, or ValidationError. As in JSON Schema, "5" is no number."""
        if unknown := [name for name in arguments if name not in self._parameters]:
            raise KeyError(f"{unknown[0]:.60}: unknown key{did_you_mean(unknown[0], self._parameters)}")
        given = {k: v for k, v in arguments.items() if v is not None or self._parameters[k].default is not None}
        checked = self._model.model_validate_json(json.dumps(given), strict=True)
        bound = self._signature.bind_partial()
        for parameter, (_, value) in zip(self._parameters.values(), checked, strict=True):
            is_plain_default = parameter.name not in given and _has_plain_default(parameter)
            bound.arguments[parameter.name] = parameter.default if is_plain_default else value
        return bound


def _unwrapped(function: Any) -> tuple[Any, set[str]]:
    """The function itself, and the arguments that a `partial` has fixed, which are none of the model's business."""
    fixed: set[str] = set()
    while isinstance(function := inspect.unwrap(function), partial):
        fixed, function = fixed | function.keywords.keys(), function.func
    is_object = not inspect.isroutine(function) and not inspect.isclass(function) and callable(function)
    return function.__call__ if is_object and type(function).__call__.__doc__ else function, fixed


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _field(parameter: inspect.Parameter, function: Any) -> tuple[Any, Any]:
    """One annotation at a time, since that of the result may name what only a type checker imports."""
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    hint = get_type_hints(SimpleNamespace(__annotations__={"x": annotation}), names, include_extras=True)["x"]
    notes = [Field(description=note) for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, *notes, Field(validation_alias=parameter.name)], default


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What precedes its sections, and what they say of each argument."""
    try:
        parsed = docstring_parser.parse(f"\n{text}")
    except Exception:  # it is prose, and need follow no style
        return text, {}
    explained = {each.arg_name: " ".join((each.description or "").split()) for each in parsed.params}
    return (parsed.description or "").strip() if explained else text, explained


def _simplified(schema: Any, definitions: Schema, inside: tuple[str, ...] = ()) -> Any:
    """No template follows a `$ref`, and titles would cost tokens in every prompt and say nothing."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if key not in ("title", "$defs", "discriminator")}
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        target = {"type": "object"} if name in inside else definitions[name]
        return _simplified(target | schema, definitions, (*inside, name))
    if variants := schema.pop("anyOf", None) or schema.pop("oneOf", None):
        others = [variant for variant in variants if variant != {"type": "null"}]
        if len(others) < len(variants) and schema.get("default") is not None:
            schema["nullable"] = True
        if len(others) == 1:
            return _simplified(others[0] | schema, definitions, inside)
        schema["anyOf"] = others
    for key in schema.keys() & {"items", "additionalProperties", "propertyNames"}:
        schema[key] = _simplified(schema[key], definitions, inside)
    for key in schema.keys() & {"anyOf", "prefixItems"}:
        schema[key] = [_simplified(each, definitions, inside) for each in schema[key]]
    for key in schema.keys() & {"properties", "patternProperties"}:
        schema[key] = {name: _simplified(each, definitions, inside) for name, each in schema[key].items()}
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "anyOf" in schema and all("type" in variant for variant in schema["anyOf"]):  # most templates read only `type`
        types = list(dict.fromkeys(variant["type"] for variant in schema["anyOf"]))
        schema["type"] = types if len(types) > 1 else types[0]
        if all(len(variant) == 1 for variant in schema["anyOf"]):
            del schema["anyOf"]
    if not _is_shown(schema.get("default"), "enum" in schema) or schema.get("uniqueItems"):  # a set has no order
        schema.pop("default", None)
    return dict(sorted(schema.items(), key=lambda item: item[0] != "type"))


def _is_shown(default: object, of_enum: bool) -> bool:
    if isinstance(default, str):
        return not default.startswith("/")  # a path of this machine
    # gpt-oss's template takes an enum's default for text, and JSON has no infinity.
    return default is not None and not of_enum and default not in (float("inf"), float("-inf")) and default == default
