"""Values with arrays in them, as bytes: a length, JSON, and then each array's own memory. Nothing is unpickled."""

import json
import math
import struct
from typing import Any

import numpy as np

LENGTH = struct.Struct("<I")

_ARRAY = "$array"
_KINDS = "biuf"
_ALIGNMENT = 8


def encode(value: Any) -> list[bytes | memoryview]:
    """In pieces, so that no image is copied. Raises TypeError or ValueError."""
    buffers: list[bytes | memoryview] = []
    size = 0

    def described(part: Any) -> Any:
        nonlocal size
        if isinstance(part, np.generic) and part.dtype.kind in _KINDS:
            return part.item()
        if hasattr(part, "detach"):  # a torch tensor, perhaps on a GPU
            part = part.detach().cpu().numpy()
        array = np.frombuffer(part, np.uint8) if isinstance(part, bytes | bytearray) else part
        if not isinstance(array, np.ndarray) or array.dtype.kind not in _KINDS:
            what = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else f"a {type(part).__name__}"
            raise TypeError(f"{what} cannot be sent; numbers, text, lists, dicts and arrays of numbers can")
        entry, padding = {_ARRAY: [array.dtype.str, array.shape, size]}, -array.nbytes % _ALIGNMENT
        buffers.extend([np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, bytes(padding)])
        size += array.nbytes + padding
        return entry

    try:
        text = json.dumps(value, default=described, separators=(",", ":")).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply to be sent") from None
    text += b" " * (-(LENGTH.size + len(text)) % _ALIGNMENT)
    return [LENGTH.pack(len(text)) + text, *filter(len, buffers)]


def decode(data: bytes | bytearray) -> Any:
    """Arrays share `data`, so they can be written to if it is a bytearray. Raises ValueError."""

    def restored(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        name, shape, offset = entry[_ARRAY]
        if (dtype := np.dtype(name)).kind not in _KINDS or min([offset, *shape]) < 0:
            raise ValueError("an array is not one of numbers")
        return np.frombuffer(data, dtype, math.prod(shape), start + offset).reshape(shape)

    try:
        start = LENGTH.size + LENGTH.unpack_from(data)[0]
        return json.loads(data[LENGTH.size : start], object_hook=restored)
    except (struct.error, TypeError, OverflowError, RecursionError, SyntaxError) as error:
        raise ValueError(f"the message cannot be read: {error}") from None
