"""One pass over a console log, for its configuration and its steps."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.sources import name_of
from rollbook.audit.verl.history import Config, History, Steps
from rollbook.audit.verl.lines import Piece, Process, numbered_lines, pieces, refuse_archive
from rollbook.audit.verl.printed_config import PrintedConfig
from rollbook.audit.verl.step_lines import StepLine

AnyPath = str | os.PathLike[str]

_TRAINER = re.compile(r"^$|Runner|Trainer|main|task", re.IGNORECASE)
_START_OF_CONFIG = re.compile(r"\s{0,2}\{(?:$|'[\w.-]{1,80}':)")
_ERROR = re.compile(r"(?<![\w.])[\w.]{0,60}(?:Error|Exception)(?=[:(])")
_MOST_LINES_BETWEEN = 10_000  # two parts of one step or of one configuration
_MOST_OPEN_CONFIGS = 8


class Log:
    """It keeps only the metrics that are `wanted`."""

    def __init__(self, path: AnyPath, wanted: Callable[[str], object]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UnusableEvidence(f"a log should be given by its path, not {path!r:.60}")
        self.name = name_of(Path(path))
        self.history = History(wanted)
        self.broken_config: int | None = None  # the line on which the last one began
        self.is_gzip_cut = False
        self.is_empty = True
        self.error = ""  # the kind of the last one since the last step. Its message may hold secrets
        self._others = History(wanted)  # processes that run rewards or tools, and print what models wrote
        self._step: StepLine | None = None
        self._configs: dict[Process | None, PrintedConfig] = {}
        self._last_used = self._configured_at = 0
        self._read(Path(path))

    def _read(self, path: Path) -> None:
        refuse_archive(path)
        for number, line in numbered_lines(path):
            if ("Error" in line or "Exception" in line) and (error := _ERROR.search(line[:500])):
                self.error = error[0]
            self.is_gzip_cut = not line
            self.is_empty = self.is_empty and not line.strip("\ufeff \t\r\n")
            if (self._step or self._configs) and number > self._last_used + _MOST_LINES_BETWEEN:
                self._close_all()
            if self._may_matter(number, line):
                for piece in pieces(number, line):
                    self._take(piece)
        self._close_all()
        if not self.history.steps and self._others.steps:
            self._others.launches[-1].config, self.history = self.history.config, self._others
        self.history.finish()

    @property
    def passed_over(self) -> Steps:
        """What processes that are not named like a trainer printed in the form of a step."""
        return {} if self.history is self._others else self._others.steps

    def _may_matter(self, number: int, line: str) -> bool:
        """Most of a large log is workers' output, which need not be taken apart."""
        if "step:" in line or "{'" in line or line.endswith(("{\n", "{\r\n")):
            return True
        if not self._step and not self._configs:
            return False
        writers = [*self._configs, self._step.process] if self._step else self._configs
        return number <= self._last_used + 1 or any(not each or each.pid in line for each in writers)

    def _take(self, piece: Piece) -> None:
        if self._step and self._step.goes_on_with(piece):
            self._last_used = piece.line
            return
        if self._step and piece.process == self._step.process:
            self._close_step()
        if not self._is_config(piece) and "step:" in piece.text and (step := StepLine.at(piece)):
            self._close_step()
            if piece.process in self._configs and step.metrics:
                self._abandon(piece.process)
            self._step, self._last_used, self.error = step, piece.line, ""

    def _close_step(self) -> None:
        step, self._step = self._step, None
        if step and step.close():
            (self.history if not step.process or _TRAINER.search(step.process.name) else self._others).add(step)

    def _is_config(self, piece: Piece) -> bool:
        config = self._configs.get(piece.process)
        if not (config and config.take(piece.text)):
            if not _START_OF_CONFIG.match(piece.text) or not (new := PrintedConfig(piece.line)).take(piece.text):
                return False
            if config and config.is_verls and not new.is_verls:
                return True
            if config or len(self._configs) >= _MOST_OPEN_CONFIGS:
                self._abandon(
                    piece.process if config else min(self._configs, key=lambda key: self._configs[key].is_verls)
                )
            config = self._configs[piece.process] = new
        self._last_used = piece.line
        if config.is_whole and not config.is_damaged:
            del self._configs[piece.process]
            if config.is_verls:
                self._close_step()
                self.history.launch(config.value())
                self.broken_config, self._configured_at = None, config.line
        elif config.is_whole:
            self._abandon(piece.process)
        return True

    def _abandon(self, process: Process | None) -> None:
        config = self._configs.pop(process)
        if config.is_verls and config.line > self._configured_at:
            self.broken_config = config.line

    def _close_all(self) -> None:
        self._close_step()
        for process in list(self._configs):
            self._abandon(process)


def read_metrics(path: AnyPath) -> Steps:
    """Every number of every step, in order. One that the log's end may have cut short is left out."""
    return Log(path, bool).history.steps


def read_config(path: AnyPath) -> Config | None:
    """The resolved configuration that the run printed. None unless the log holds the whole of it."""
    return Log(path, lambda key: key == "actor/pg_clipfrac").history.config
