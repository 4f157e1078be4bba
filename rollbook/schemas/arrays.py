"""Per-token arrays: numpy in memory, little-endian bytes on the log, and never a Python list in between."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _reader(name: str) -> Callable[[Any], NDArray[Any]]:
    dtype = np.dtype(name)

    def read(value: Any) -> NDArray[Any]:
        if isinstance(value, bytes):
            return np.frombuffer(value, dtype)
        return np.asarray(value, dtype=dtype)

    return read


_as_bytes = PlainSerializer(lambda array: array.tobytes(), return_type=bytes)

Int32s = Annotated[NDArray[np.int32], PlainValidator(_reader("<i4")), _as_bytes]
Float32s = Annotated[NDArray[np.float32], PlainValidator(_reader("<f4")), _as_bytes]
UInt8s = Annotated[NDArray[np.uint8], PlainValidator(_reader("u1")), _as_bytes]
