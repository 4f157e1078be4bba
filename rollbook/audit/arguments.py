"""Takes the checks' arguments in the forms that trainers hold them, without importing torch."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.findings import UnusableEvidence

LARGEST = 1e150  # past it a square overflows, so a larger number counts as not finite


def as_numpy(tensor: Any) -> NDArray[Any]:
    """Of a tensor on any device, or whatever else numpy reads."""
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        return np.asarray((tensor.double() if tensor.is_floating_point() else tensor).numpy())  # numpy lacks bfloat16
    return np.asarray(tensor)


def number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise UnusableEvidence(f"{name} should be a number, not {value!r:.60}") from None


def tolerance(name: str, value: Any) -> float:
    """NaN would pass every comparison that it took part in."""
    if not 0 <= (limit := number(name, value)) < math.inf:
        raise UnusableEvidence(f"{name} should be a finite number, 0 or more, not {value!r:.60}")
    return limit


def count(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise UnusableEvidence(f"{name} should be a whole number, 1 or more, not {value!r:.60}")
    return int(value)


def label(value: Any) -> int | str:
    """A seed or an update's number, so that 43, 43.0 and "43" are one."""
    if type(value) is int:
        return value
    text = str(value.item() if getattr(value, "ndim", None) == 0 else value).strip()
    try:
        return int(text.removesuffix(".0"))
    except ValueError:
        return text


def label_order(value: int | str) -> tuple[bool, int | str]:
    return isinstance(value, str), value


def listed(name: str, values: Any) -> list[Any]:
    """Something that has an order."""
    if getattr(values, "is_nested", False):
        return [*values.unbind()]
    if hasattr(values, "columns") and hasattr(values, "__array__"):  # a data frame iterates over its columns
        values = np.asarray(values)
    found = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(found, str | bytes | Mapping | set | frozenset) or not isinstance(found, Iterable):
        raise UnusableEvidence(f"{name} should be a list, not {type(found).__name__}")
    return list(found)


def mapping(name: str, value: Any, of: str) -> dict[Any, Any]:
    if not hasattr(value, "items"):
        raise UnusableEvidence(f"{name} should map {of}, not be a {type(value).__name__}")
    return dict(value.items())


def series(name: str, values: Any) -> dict[int | str, float]:
    """Numbers by seed or update, from a mapping, or from a list that counts from 0. None is left out."""
    found: dict[int | str, float] = {}
    for key, value in values.items() if hasattr(values, "items") else enumerate(listed(name, values)):
        if (place := label(key)) in found:
            raise UnusableEvidence(f"{name} has {place} twice")
        if value is not None:
            found[place] = value if type(value) is float else number(f"{name}[{place!r}]", value)
    return found


def names(values: str | Iterable[str] | None) -> list[str]:
    """A lone string is a list of one."""
    found = [*values] if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if values is not None and not all(isinstance(each, str) for each in found):
        raise UnusableEvidence(f"expected a key or a list of keys, not {values!r:.60}")
    return list(dict.fromkeys(filter(None, found)))
