"""A hash of what a value holds, whichever container, device or dtype holds it."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.arguments import as_numpy
from rollbook.audit.findings import UnusableEvidence

# Numbers stay an array for as long as they can, so that a list of rows equals the matrix. All else is a digest.
_Reduced = NDArray[Any] | bytes


def content_hash(value: object) -> str:
    try:
        return _digest(_reduce(value)).hex()[:16]
    except RecursionError:
        raise UnusableEvidence("cannot fingerprint what holds itself, or is nested so deeply") from None


def _reduce(value: Any) -> _Reduced:
    if isinstance(value, str | PurePath | UUID):
        return _hash(b"text", str(value).encode(errors="surrogatepass"))
    if isinstance(value, bytes | bytearray):
        return _hash(b"bytes", bytes(value))
    if value is None:
        return _hash(b"none")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return _hash(b"integer", hex(value).encode())
    if isinstance(fingerprint := getattr(value, "fingerprint", None), str):
        return _reduce(fingerprint)
    if isinstance(value, Mapping):
        return _unordered(b"mapping", (_hash(_digest(_reduce(k)), _digest(_reduce(v))) for k, v in value.items()))
    if isinstance(value, set | frozenset):
        return _unordered(b"set", (_digest(_reduce(item)) for item in value))
    if getattr(value, "is_nested", False):
        return _sequence(value.unbind())
    if isinstance(value, int | float) or hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _array(as_numpy(value))
    if isinstance(value, Sequence):
        return _sequence(value)
    if dataclasses.is_dataclass(value):
        return _reduce({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if hasattr(value, "model_dump"):
        return _reduce(dict(value))
    raise UnusableEvidence(f"cannot fingerprint a {type(value).__name__}: give its arrays, numbers or texts")


def _array(array: NDArray[Any]) -> _Reduced:
    if np.can_cast(array.dtype, np.int64):
        return array.astype(np.int64, copy=False)
    if array.dtype.kind != "u" and np.can_cast(array.dtype, np.float64):
        return array.astype(np.float64, copy=False)
    if array.dtype.kind in "OUSTu":
        return _reduce(array.tolist())
    return _hash(f"{array.dtype} {array.shape}".encode(), array.tobytes())


def _sequence(items: Sequence[Any]) -> _Reduced:
    kinds = {*map(type, items)}
    if kinds <= {float} or (kinds <= {int, bool} and min(items) >= -(2**63) and max(items) < 2**63):
        return np.array(items, dtype=np.float64 if kinds <= {float} else np.int64)
    parts = [_reduce(item) for item in items]
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({array.shape for array in arrays}) == 1:
        stacked = np.stack(arrays)
        if stacked.dtype == np.int64 or not any(_too_fine_for_floats(array) for array in arrays):
            return stacked
    return _hash(b"list", *map(_digest, parts))


def _too_fine_for_floats(array: NDArray[Any]) -> bool:
    return array.dtype == np.int64 and bool((np.abs(array) > 2**53).any())


def _digest(reduced: _Reduced) -> bytes:
    if isinstance(reduced, bytes):
        return reduced
    if reduced.dtype == np.int64 or ((np.abs(reduced) < 2**63) & (reduced == np.trunc(reduced))).all():
        return _hash(f"integers {reduced.shape}".encode(), reduced.astype("<i8", copy=False).tobytes())
    one_spelling = np.where(np.isnan(reduced), np.nan, reduced + 0.0)  # of NaN and of zero
    return _hash(f"floats {reduced.shape}".encode(), one_spelling.astype("<f8", copy=False).tobytes())


def _unordered(kind: bytes, digests: Iterable[bytes]) -> bytes:
    return _hash(kind, *sorted(digests))


def _hash(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()
