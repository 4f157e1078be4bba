"""Fetches a service's weights from Hugging Face. It is a process of its own, since a thread could not be stopped."""

import sys
from collections.abc import Callable
from typing import Any


def main(orders: dict[str, Any], report: Callable[[object], None]) -> None:
    from huggingface_hub import snapshot_download

    name, _, revision = orders["name"].partition("@")
    try:
        folder = snapshot_download(name, revision=revision or None)
    except Exception as error:  # its own, the HTTP library's and the disk's
        sys.exit(f"{type(error).__name__}: {error}")
    report({"folder": folder})
