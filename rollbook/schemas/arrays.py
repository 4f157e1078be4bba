"""Per-token arrays: numpy in memory, little-endian bytes on the log, and never a Python list in between."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer, PlainValidator

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    _Int32s = NDArray[np.int32]
    _Float32s = NDArray[np.float32]
    _UInt8s = NDArray[np.uint8]
else:  # their type on the log, so that a command which reads no tokens starts without numpy
    _Int32s = _Float32s = _UInt8s = bytes


@dataclass(frozen=True)
class ArrayOf:
    """Marks a field as an array."""

    dtype: str

    def read(self, value: Any) -> "NDArray[Any]":
        import numpy as np

        if isinstance(value, bytes):
            return np.frombuffer(value, self.dtype)
        return np.asarray(value, dtype=self.dtype)


_INT32, _FLOAT32, _UINT8 = ArrayOf("<i4"), ArrayOf("<f4"), ArrayOf("u1")
_as_bytes = PlainSerializer(lambda array: array.tobytes(), return_type=bytes)

Int32s = Annotated[_Int32s, _INT32, PlainValidator(_INT32.read), _as_bytes]
Float32s = Annotated[_Float32s, _FLOAT32, PlainValidator(_FLOAT32.read), _as_bytes]
UInt8s = Annotated[_UInt8s, _UINT8, PlainValidator(_UINT8.read), _as_bytes]
