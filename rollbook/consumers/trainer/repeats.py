"""Warns a trainer that commits the same data twice."""

import logging

from rollbook.schemas.events import Batch

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 3  # a trainer with several passes over each batch would get one for every batch


class Repeats:
    """A later epoch is other data, even where it was sampled to the same tokens."""

    def __init__(self) -> None:
        self._data_of: dict[int, int] = {}  # by batch
        self._first_use: dict[int, tuple[int, int]] = {}  # the batch and the update, by data
        self._warned: set[int] = set()

    def served(self, batch: Batch) -> None:
        self._data_of[batch.batch] = hash((batch.fingerprint, frozenset(group.epoch for group in batch.groups)))

    def committed(self, run: str, batch: int, update: int) -> None:
        data = self._data_of[batch]
        if data not in self._first_use:
            self._first_use[data] = batch, update
        elif data not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(data)
            logger.warning(
                "Stuck Batch? Update %d of run %r repeats the data of batch %d, which update %d trained on.%s",
                update,
                run,
                *self._first_use[data],
                " `rollbook audit runs` counts any more" if len(self._warned) == _MOST_WARNINGS else "",
            )

    def rewound(self, next_batch: int) -> None:
        """What a restored trainer replays, it has not trained on."""
        self._first_use = {data: use for data, use in self._first_use.items() if use[0] < next_batch}
