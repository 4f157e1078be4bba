"""Where `-o FILE` sends a command's output."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rollbook.schemas.errors import InputError
from rollbook.schemas.files.replacing import replacing

STANDARD_OUTPUT = Path("-")


def output_of(arguments: Namespace) -> Path:
    output: Path = arguments.output
    if arguments.json and output == STANDARD_OUTPUT:
        raise InputError("--json cannot be given with `-o -`, since both need standard output")
    return output


@contextmanager
def destination(path: Path) -> Iterator[BinaryIO]:
    """An earlier file stays as it was unless the block ends well."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    try:
        is_stream = path.exists() and not path.is_file()  # a pipe or a device, which must not be replaced
        with path.open("wb") if is_stream else replacing(path.resolve()) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None
