"""What the occupancy benchmark varies."""

from dataclasses import dataclass

from benchmarks.simulated_episodes import SAMPLES, Lengths

SLOTS = 256
NO_TRAINER, NUMBER, FOLDER, PAUSE = "none", "number", "folder", "pause"
TRAINERS = {
    NO_TRAINER: "no trainer",
    NUMBER: "trainer, no folder",
    FOLDER: "trainer, weights folder",
    PAUSE: "trainer, syncing in a pause",
}


@dataclass(frozen=True)
class Case:
    trainer: str
    lengths: Lengths
    batches: int
    groups_per_batch: int
    update_seconds: float
    reload_seconds: float
    tool_seconds: float
    concurrency: int
    max_staleness: int

    @property
    def reloads(self) -> bool:
        return self.trainer in (FOLDER, PAUSE)

    @property
    def tasks(self) -> int:
        return self.batches * self.groups_per_batch

    @property
    def episodes(self) -> int:
        return self.tasks * SAMPLES
