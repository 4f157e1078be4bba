"""Any value, made safe for a terminal or for JSON."""

import base64
import math
from datetime import date, time
from decimal import Decimal


def printable(text: str, keep: str = "") -> str:
    return "".join(char if char.isprintable() or char in keep else repr(char)[1:-1] for char in text)


def plain(value: object) -> object:
    """As the types that strict JSON has."""
    match value:
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case str() | int() | None:
            return value
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)  # numpy's and torch's
