"""The public API: the `__all__` of a few modules, and the objects that Rollbook hands to users' code."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module

from rollbook.engine.agents.custom import AgentEpisode
from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.custom import PlainRequest
from rollbook.engine.rewards.base import Submission
from rollbook.engine.rewards.group import GroupMember
from rollbook.producers.submit import Submitted
from rollbook.schemas.events import LeftOut, Trace

MODULES = (
    "rollbook",
    "rollbook.audit",
    "rollbook.audit.verl",
    "rollbook.vendor.trl",
    "rollbook.vendor.verl",
    "rollbook.vendor.slime",
    "rollbook.vendor.xpolicylab",
)
# Their attributes are public. Their classes are not, so they go by the names that the manual's snippets give them.
HANDED_OVER = {
    "submitted": Submitted,
    "trace": Trace,
    "left_out": LeftOut,
    "submission": Submission,
    "member": GroupMember,
    "episode": AgentEpisode,
    "request": PlainRequest,
    "weights": Weights,
}
_MADE_BY_ROLLBOOK = {"AsyncBook", "AsyncSubscription", "Batch", "Book", "Episode", "Subscription"}
_INTERNAL_MEMBERS = {"of", "start", "model_config", "extras"}


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: str = ""  # as `(a, b=1)`, if users call it
    summary: str = ""
    base: str = ""  # of an error
    attributes: list[str] = field(default_factory=list)
    methods: list["Entry"] = field(default_factory=list)


def exported_by(module_name: str) -> list[Entry]:
    module = import_module(module_name)
    values = {name: getattr(module, name) for name in module.__all__}
    return [_entry(name, value) for name, value in values.items() if not inspect.ismodule(value)]


def handed_over() -> list[Entry]:
    return [_of_class(name, kind, parameters="") for name, kind in HANDED_OVER.items()]


def listing() -> Iterator[str]:
    """Every public name, with its parameters if it has any."""
    owners = {f"{module}.": exported_by(module) for module in MODULES} | {"": handed_over()}
    for prefix, entries in owners.items():
        for entry in entries:
            yield f"{prefix}{entry.name}{entry.parameters}"
            yield from (f"{prefix}{entry.name}.{attribute}" for attribute in entry.attributes)
            yield from (f"{prefix}{entry.name}.{method.name}{method.parameters}" for method in entry.methods)


def _entry(name: str, value: object) -> Entry:
    if isinstance(value, type) and issubclass(value, Exception):
        base = next(
            kind
            for kind in value.__mro__[1:]
            if kind.__name__ in import_module("rollbook").__all__ or kind is Exception
        )
        return Entry(name, summary=_summary(value), base=base.__name__)
    if isinstance(value, type):
        return _of_class(name, value, "" if name in _MADE_BY_ROLLBOOK else _parameters(value))
    return Entry(name, _parameters(value), _summary(value)) if callable(value) else Entry(name)


def _of_class(name: str, kind: type, parameters: str) -> Entry:
    ours = [each for each in reversed(kind.__mro__) if each.__module__.startswith("rollbook.")]
    members = {key: value for each in ours for key, value in vars(each).items() if _is_public(key)}
    fields = [key for each in ours for key in inspect.get_annotations(each) if _is_public(key)]
    properties = [key for key, value in members.items() if isinstance(value, property | cached_property)]
    methods = [_entry(key, value) for key, value in members.items() if inspect.isfunction(value)]
    return Entry(name, parameters, _summary(kind), attributes=fields + properties, methods=methods)


def _is_public(name: str) -> bool:
    return not name.startswith("_") and name not in _INTERNAL_MEMBERS


def _parameters(function: object) -> str:
    assert callable(function)
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    bare = [each.replace(annotation=inspect.Parameter.empty) for each in given]
    return str(inspect.Signature(bare)).replace("<factory>", "...")


def _summary(value: object) -> str:
    return " ".join((value.__doc__ or "").split())
