"""A sentence-transformers model, which is imported only when one is loaded."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.retrieval.search.passages import pieces
from rollbook.schemas.errors import ConfigurationError, RollbookError, needs_extra

Vectors = NDArray[np.float32]

_BATCH = 16
_PROBE = ["Probe", "The Ferry to Görlitz leaves at 9. " * 8]


class EmbeddingModel:
    """Threads may share it. `closed` is checked between batches."""

    def __init__(self, source: str, device: str, closed: threading.Event) -> None:
        self._closed = closed
        self._running = threading.Lock()  # a tokenizer changes its own settings as it runs
        folder = Path(source) if Path(source).is_dir() else None
        self.name = folder.resolve().name if folder else source
        with needs_extra("embeddings", "search with an embedding model"):
            _import_libraries()
        try:
            _check_device(device)
            self._model = _load(source, device)
            self._query_prompt = self._prompt("query")
            self._document_prompt = self._prompt("document", "passage", "corpus")
            self._most_tokens = self._model.max_seq_length or float("inf")
            files = _hash_of_files(folder) if folder else _hub_revision(source)
            # The probe tells apart whatever else changes the numbers: a device, a processor, a library's version.
            probe = self.documents(_PROBE).tobytes()
        except RollbookError:
            raise
        except Exception as error:  # the libraries raise many kinds for a missing or broken model
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
            problem = "cannot be loaded" if folder else "is no folder, and cannot be loaded from the Hugging Face hub"
            raise ConfigurationError(f"search.model: {source!r} {problem} (device {device}): {cause}") from None
        self.identity = hashlib.sha256(files.encode() + probe).hexdigest()[:32]

    def fitting(self, text: str) -> Iterator[str]:
        """The text, in parts if the model would not read to its end."""
        if len(text) < 8 or self._fits(self._document_prompt + text):
            yield text
        else:
            for part in pieces(text, len(text) * 2 // 3):
                yield from self.fitting(part)

    def documents(self, texts: Sequence[str]) -> Vectors:
        """A vector's last digits depend on the other texts of the call, so a call must hold one page and no more."""
        order = sorted(range(len(texts)), key=lambda position: len(texts[position]))  # for less padding
        batches = [[texts[position] for position in order[at : at + _BATCH]] for at in range(0, len(order), _BATCH)]
        vectors = [self._run(self._model.encode_document, batch, self._document_prompt) for batch in batches]
        return np.concatenate(vectors)[np.argsort(order)]

    def query(self, text: str) -> Vectors:
        vector: Vectors = self._run(self._model.encode_query, [text], self._query_prompt)[0]
        return vector

    def _prompt(self, *names: str) -> str:
        """The library would take its own empty "document" prompt before a model's "passage" or default one."""
        return str(next(filter(None, map(self._model.prompts.get, (*names, self._model.default_prompt_name))), ""))

    def _fits(self, text: str) -> bool:
        if self._most_tokens == float("inf"):
            return True
        with self._running:
            return bool(len(self._model.tokenizer(text, verbose=False)["input_ids"]) <= self._most_tokens)

    def _run(self, encode: Any, texts: list[str], prompt: str) -> Vectors:
        with self._running:
            if self._closed.is_set():
                raise RollbookError("search is shutting down")
            vectors = encode(texts, prompt=prompt, normalize_embeddings=True, show_progress_bar=False)
        return np.nan_to_num(np.asarray(vectors, np.float32))


def _import_libraries() -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads are slow on a shared machine
    import sentence_transformers  # noqa: F401
    from transformers.utils import logging

    logging.disable_progress_bar()


def _check_device(device: str) -> None:
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ConfigurationError(f"search.device: {device!r} cannot be used: {str(error).splitlines()[0]}") from None


def _load(source: str, device: str) -> Any:
    from sentence_transformers import SentenceTransformer

    load = partial(SentenceTransformer, source, device=device, trust_remote_code=False)
    try:
        # transformers' search for an adapter has to be told separately.
        return load(local_files_only=True, model_kwargs={"adapter_kwargs": {"local_files_only": True}})
    except (OSError, ValueError, TypeError):  # it is not in the cache, or only in part
        if Path(source).is_dir():
            raise
    _reach_hub(source)
    return load()


def _reach_hub(name: str) -> None:
    """Offline, this fails at once, where a download would retry each of several files for over a minute in all."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    with suppress(errors.HfHubHTTPError):  # any answer will do
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=constants.HF_HUB_ETAG_TIMEOUT)


def _hash_of_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            with path.open("rb") as file:
                digest.update(bytes(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _hub_revision(name: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    for repository in (name, f"sentence-transformers/{name}")[: 1 if "/" in name else 2]:
        for file in ("modules.json", "config.json"):
            if isinstance(cached := try_to_load_from_cache(repository, file), str):
                return f"{repository}@{Path(cached).parent.name}"
    return name
