"""Reads pins files. One that cannot be used is an error, and never a reason to judge without it."""

import json
import re
import stat
from pathlib import Path
from typing import Any

from rollbook.pins.approved import GATE_OF, TAIL_IDS, Pins
from rollbook.schemas.errors import InputError, PinsConfigurationError
from rollbook.schemas.files.json_text import no_repeated_keys
from rollbook.schemas.files.text import decode_text

FORMAT = "gsj-pins/1"
MAX_BYTES = 256 * 2**20


def unusable(path: Path, cause: str) -> PinsConfigurationError:
    return PinsConfigurationError(f"{path}: the pins cannot be used: {cause}")


def read_document(path: Path) -> dict[str, Any]:
    """The whole file, of the right shape. It may approve nothing."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB")
        if not (text := decode_text(data, "the file")).strip():
            raise InputError("the file is empty")
        return _checked(json.loads(text, object_pairs_hook=no_repeated_keys))
    except FileNotFoundError:
        raise unusable(path, "there is no such file. `rollbook pins approve` writes one") from None
    except OSError as error:
        raise unusable(path, error.strerror or str(error)) from None
    except json.JSONDecodeError as error:
        raise unusable(path, f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise unusable(path, "it is nested too deeply") from None
    except (InputError, ValueError) as error:
        raise unusable(path, str(error)) from None


def _checked(document: object) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("pins"), dict):
        raise InputError(f'it should be like {{"format": "{FORMAT}", "pins": {{KEY: [VALUE, ...]}}}}')
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(f"format: should be {FORMAT!r}, not {document['format']!r:.60}")
    for key, values in document["pins"].items():
        if key not in GATE_OF:
            continue
        if not isinstance(values, list):
            raise InputError(f"pins.{key}: should be a list, not {values!r:.60}")
        for number, value in enumerate(values, 1):
            if not (_are_ids(value) if key == TAIL_IDS else isinstance(value, str) and re.fullmatch(r"[!-~]+", value)):
                wanted = "a list of token ids" if key == TAIL_IDS else "a hash or one word"
                raise InputError(f"pins.{key}: entry {number} should be {wanted}, not {value!r:.60}")
    return document


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is int and 0 <= each < 2**31 for each in value)


def read_pins(path: Path) -> Pins:
    listed = read_document(path)["pins"]
    if not any(listed.get(key) for key in GATE_OF):
        raise unusable(path, "it approves nothing")
    return Pins(listed)


class PinsFile:
    """Follows its file, so that an approval reaches running processes. Without a path, there are no pins."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._pins: Pins | None = None
        self._read_at: object = None

    def current(self) -> Pins | None:
        """Raises PinsConfigurationError."""
        if self.path is None:
            return None
        try:
            status = self.path.stat()
        except (OSError, ValueError):
            return read_pins(self.path)
        is_file = stat.S_ISREG(status.st_mode)  # a pipe can be read only once
        state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if is_file else "once"
        if state != self._read_at:
            self._pins, self._read_at = read_pins(self.path), state
        return self._pins
