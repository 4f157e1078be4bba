"""The gates as one process has them: its settings, its pins file as it is now, and its users' own gates."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollbook.consumers.episodes import Episode
from rollbook.engine.user_code.plugins import UserCode, load_function
from rollbook.pins import exported
from rollbook.pins.approved import Pins
from rollbook.pins.files import PinsFile, unusable
from rollbook.pins.findings import is_unsound
from rollbook.pins.gates import judge, judge_result
from rollbook.pins.polar_reading import Json, spelt
from rollbook.pins.received import Seat, received_callback
from rollbook.schemas.config import Config
from rollbook.schemas.events import Callback


class Judgement(NamedTuple):
    findings: list[str]
    pins_hash: str | None  # None if it was judged unpinned
    skipped: list[str]


class Judge:
    """Making one raises ConfigurationError. So does judging, but only for pins that have become unusable."""

    def __init__(self, config: Config) -> None:
        self._settings = config.gates
        self._file = PinsFile(config.pins)
        self._file.current()
        self._custom = {name: UserCode(load_function(config, "gates.custom", name, 1)) for name in config.gates.custom}

    def pins(self) -> Pins | None:
        return self._file.current()

    def require_pins_for_polar(self) -> None:
        """As in gsj, a file that lacks what every Polar trace needs is at fault, and not the trace."""
        if (pins := self.pins()) and self._file.path and (lacking := pins.lacking_for_polar(self._settings)):
            raise unusable(self._file.path, f"a Polar trace needs values under {', '.join(lacking)}")

    async def __call__(self, callback: Callback) -> Judgement:
        pins = self.pins()
        findings = await self._findings(callback, pins)
        skipped = self._settings.skip + ([] if callback.polar_json is None else self._settings.polar.skip)
        return Judgement(findings, pins.hash if pins else None, skipped)

    async def findings_of_all(self, callbacks: Sequence[Callback]) -> list[list[str]]:
        """Under the pins as they are when it begins."""
        pins = self.pins()
        return [await self._findings(callback, pins) for callback in callbacks]

    async def _findings(self, callback: Callback, pins: Pins | None) -> list[str]:
        findings = judge(callback, self._settings, pins)
        if self._wants_custom(findings):
            findings += await self._custom_findings(callback, findings)
        return findings

    async def of_result(self, result: Json) -> list[str]:
        """For a result that is on no log."""
        if not exported.is_ours(result):
            self.require_pins_for_polar()
        findings = judge_result(result, self._settings, self.pins())
        if not self._wants_custom(findings):
            return findings
        if exported.is_ours(result):
            return findings + await self._custom_findings(exported.callback_in(result), findings)
        seat = Seat("", spelt(result.get("session_id")), spelt(result.get("task_id")), 0, 0, 1)
        callback = received_callback(result, json.dumps(result), seat, self._settings.polar)
        return findings + await self._custom_findings(callback, findings)

    def _wants_custom(self, findings: list[str]) -> bool:
        """A user's gate may take an episode's arrays for sound."""
        return bool(self._custom) and not any(map(is_unsound, findings))

    async def _custom_findings(self, callback: Callback, so_far: list[str]) -> list[str]:
        findings = []
        for name, gate in self._custom.items():
            try:
                async with asyncio.timeout(self._settings.timeout) as deadline:
                    said = await gate(Episode.of(callback, [*so_far]))
                    findings += await UserCode(list)(_as_findings(said))  # a generator does its work only now
            except Exception as error:
                code = "UG1:gate_timed_out" if deadline.expired() else "UG1:gate_raised"
                detail = "" if deadline.expired() else f":{type(error).__name__}: {spelt(error)}"
                findings.append(f"{code}:{name}{detail}")
        return findings


def _as_findings(said: object) -> Iterator[str]:
    for finding in said if isinstance(said, list | tuple | Iterator) else () if said is None else [said]:
        if not isinstance(finding, str) or not finding.strip():
            raise TypeError(f"a gate returns None, a finding or a list of them, not {finding!r:.60}")
        yield spelt(finding)
