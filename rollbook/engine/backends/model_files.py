"""A model's small files, from a folder or from the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

from rollbook.schemas.errors import ConfigurationError


class ModelFiles:
    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source = source
        self._revision = revision

    def data(self, name: str) -> bytes | None:
        """None if the model has no such file."""
        path = Path(self.source, name) if Path(self.source).is_dir() else self._from_hub(name)
        return path.read_bytes() if path is not None and path.is_file() else None

    def text(self, name: str) -> str | None:
        """With its line ends as they are stored, since a template is hashed."""
        try:
            return None if (data := self.data(name)) is None else data.decode()
        except UnicodeDecodeError:
            raise ConfigurationError(f"model: {name} of {self.source!r} is not UTF-8 text") from None

    def settings(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text(name) or "{}"))
        except (ValueError, TypeError) as error:
            raise ConfigurationError(f"model: {name} of {self.source!r} is not a JSON object: {error}") from None

    def _from_hub(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.source, name, revision=self._revision)
            if cached is not None:  # a path, or the hub's earlier word that there is no such file
                return Path(cached) if isinstance(cached, str) else None
            return Path(hf_hub_download(self.source, name, revision=self._revision))
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise ConfigurationError(
                f"model: {self.source!r} is no folder, and cannot be had from the Hugging Face hub: {cause}"
            ) from None
