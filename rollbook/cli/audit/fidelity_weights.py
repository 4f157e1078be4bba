"""Finds the weights that a span was sampled from. Only the user names a model: a callback's word loads nothing."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rollbook.audit.fidelity import LeftOut
from rollbook.consumers.policies.checkpoint import contents_of
from rollbook.consumers.policies.history import PolicyHistory
from rollbook.consumers.policies.store import WeightStore
from rollbook.engine.backends.torch.teacher import Checkpoint
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, ModelError
from rollbook.schemas.events import PolicyPublished
from rollbook.schemas.files.paths import expanded


class Source(NamedTuple):
    name: str  # in the report
    checkpoint: Checkpoint


class RunWeights:
    def __init__(self, config: Config, settings_json: str | None, history: PolicyHistory, store: WeightStore) -> None:
        self._config, self._history, self._store = config, history, store
        # A run that was opened without a `model` section has left the choice to its workers.
        self._recorded: dict[str, Any] = json.loads(settings_json or "{}").get("model") or {}
        self._copy_of, self.given = cache(self._find_copy), cache(self._given)

    @property
    def recorded_dtype(self) -> str | None:
        """No other back end heeds `model.dtype`."""
        return self._recorded.get("dtype") if self._recorded.get("backend") == "torch" else None

    def versions_at_hand(self) -> list[int]:
        """As far as can be told without reading them."""
        return [0, *(each.version for each in self._history.publications if each.folder and self._store.has(each))]

    def of_version(self, model: str, version: int, began: float, ended: float) -> Source | LeftOut:
        """For an episode whose callback names `model`, and that ran between these times."""
        candidates, start = self._history.candidates(version, began, ended), self._start(model)
        if len(candidates) != 1:
            return LeftOut.AMBIGUOUS_VERSION if candidates else LeftOut.WEIGHTS_GONE
        if (publication := candidates[0]) is None:
            return Source(f"version 0 ({model})", Checkpoint(start)) if start else LeftOut.UNKNOWN_MODEL
        if (folder := self._copy_of(publication.weights_hash)) is None:
            return LeftOut.WEIGHTS_GONE
        name = f"version {version} ({publication.label})"
        if publication.is_adapter:
            return Source(name, Checkpoint(start, adapter=folder)) if start else LeftOut.UNKNOWN_MODEL
        if start or Path(folder, "config.json").exists():
            return Source(name, Checkpoint(start or folder, weights=folder))
        return LeftOut.UNKNOWN_MODEL

    def _given(self, weights: str, model: str) -> Source:
        """What `--weights` names. An adapter, or a folder without a config, goes on the run's model."""
        folder = expanded(weights)
        if not folder.is_dir():
            if folder.exists() or weights.startswith((".", "/", "~")) or not weights.strip():
                raise InputError(f"--weights: {weights!r} is not a folder")
            return Source(weights, Checkpoint(self._config.locate_model(weights)))
        is_adapter, path = contents_of(folder).is_adapter, str(folder.resolve())
        if not is_adapter and (folder / "config.json").exists():
            return Source(weights, Checkpoint(path))
        configured = self._config.model and self._config.model_source
        if not (start := self._start(model) or configured):
            raise InputError(f"--weights: {weights!r} is not a whole model. Set `model.name` to the one it belongs to")
        return Source(weights, Checkpoint(start, adapter=path) if is_adapter else Checkpoint(start, weights=path))

    def _start(self, model: str) -> str | None:
        if self._config.model and model == self._config.model.name:
            return self._config.model_source
        return self._config.locate_model(model) if model == self._recorded.get("name") else None

    def _find_copy(self, weights_hash: str | None) -> str | None:
        """The same files may have been published more than once."""
        same = (each for each in self._history.publications if each.weights_hash == weights_hash)
        return next(filter(None, map(self._folder, same)), None)

    def _folder(self, publication: PolicyPublished) -> str | None:
        try:
            return publication.folder and str(self._store.find(publication, verify=True))
        except ModelError:
            return None
