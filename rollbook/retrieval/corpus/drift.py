"""How a corpus and its task bank differ from a lock."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from rollbook.retrieval.corpus import gsj_commit
from rollbook.retrieval.corpus.bank import bank_rows, decode_bank
from rollbook.retrieval.corpus.contents import Case, prompt_hash
from rollbook.retrieval.corpus.layout import AGENTS_FILE, BANK_FILE, SETTINGS_FILE, card_path, read_plain_bytes
from rollbook.retrieval.corpus.lock import SETTING_NAMES, LockedCase, read_lock, settings_record
from rollbook.retrieval.corpus.survey import Survey
from rollbook.retrieval.snapshot import Page
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import decode_text

Key = TypeVar("Key", int, str)
Change = Literal["added", "removed", "changed"]


class Drift(NamedTuple):
    path: str  # from the corpus's root
    change: Change
    what: str

    def __str__(self) -> str:
        return f"{self.path}: {self.change}: {self.what}"


def _changes(locked: Mapping[Key, object], now: Mapping[Key, object]) -> Iterator[tuple[Key, Change]]:
    for key in sorted(locked.keys() | now.keys()):
        if key not in locked:
            yield key, "added"
        elif key not in now:
            yield key, "removed"
        elif locked[key] != now[key]:
            yield key, "changed"


class Comparison:
    """`drift` is what differs, and `unchecked` what the lock cannot tell. The task bank lies beside the lock."""

    def __init__(self, survey: Survey, lock_file: Path) -> None:
        self._survey = survey
        self._lock = read_lock(lock_file)
        self.unchecked: list[str] = []
        self.drift = [*self._settings(), *self._instructions(), *self._cases(), *self._bank(lock_file.parent)]

    def _settings(self) -> Iterator[Drift]:
        if any(fault.path == SETTINGS_FILE for fault in self._survey.faults):
            self.unchecked.append(f"the settings: {SETTINGS_FILE} is faulty")
            return
        for key, now in settings_record(self._survey.settings).items():
            locked = self._lock.corpus.get(key, now)
            if self._lock.is_gsjs and key == "base_url" and now and locked:
                now, locked = now.rstrip("/"), locked.rstrip("/")
            if locked != now:
                yield Drift(SETTINGS_FILE, "changed", f"setting {SETTING_NAMES[key]}, from {locked!r} to {now!r}")
        if self._lock.is_gsjs and self._survey.settings.mcp.url_base:
            self.unchecked.append("the setting mcp.url_base: gsj's lock does not record it")

    def _instructions(self) -> Iterator[Drift]:
        if not self._lock.is_gsjs:
            for path, change in _changes(self._lock.instructions, self._survey.contents.record["instructions"]):
                yield Drift(path, change, "instructions" if path == AGENTS_FILE else "skill")

    def _cases(self) -> Iterator[Drift]:
        cases = self._survey.contents.cases
        for key in sorted(self._lock.cases.keys() | cases.keys()):
            if key not in self._lock.cases:
                yield Drift(cases[key].path, "added", "case")
            elif key not in cases:
                yield Drift(Case(key, self._lock.cases[key].split).path, "removed", "case")
            else:
                yield from self._case(cases[key], self._lock.cases[key])

    def _case(self, case: Case, locked: LockedCase) -> Iterator[Drift]:
        if case.split != locked.split:
            yield Drift(case.path, "changed", f"split, from {locked.split} to {case.split}")
        for number, change in _changes(dict.fromkeys(locked.timesteps), dict.fromkeys(case.timesteps)):
            yield Drift(case.path, change, f"timestep {number}")
        for number in sorted(locked.timesteps.keys() & case.timesteps.keys()):
            before = locked.timesteps[number]
            then = {key: before.prompt_sha256.get(key) for key in before.prompt_ids}
            now = {
                key: prompt_hash(prompt.text) if prompt.text and not self._lock.is_gsjs else None
                for key, prompt in case.timesteps[number].prompts.items()
            }
            for key, change in _changes(then, now):
                yield Drift(case.prompts_path(number), change, f"prompt {key} at timestep {number}")
        yield from self._gsj_pages(case, locked) if self._lock.is_gsjs else _pages(case, locked)

    def _gsj_pages(self, case: Case, locked: LockedCase) -> Iterator[Drift]:
        git, identity = self._survey.settings.git, self._survey.identity
        last = max(locked.timesteps, default=0)
        if not (identity and git.name and git.email and git.date) or "main" not in locked.refs:
            cause = (
                "the pages, AGENTS.md and the skills of some cases: gsj's lock tells them only by the commit id of "
                f"`main`, which needs git.name, git.email and git.date in {SETTINGS_FILE}"
            )
            self.unchecked += [] if cause in self.unchecked else [cause]
            return
        if not case.pages_once and last not in case.timesteps:
            return  # which is drift already
        paths = {path: path for path in self._survey.contents.instructions}
        paths |= {Page(number, "").file: case.page_path(number, last) for number in case.pages if number <= last}
        try:
            saved = {name: read_plain_bytes(self._survey.root / path) for name, path in paths.items()}
            cleaned = {name: decode_text(data, name).encode() for name, data in saved.items()}
        except InputError:
            saved = cleaned = {}
        # gsj commits bytes as they are, and line ends may have changed since, or been CRLF all along.
        if all(
            gsj_commit.main_commit(case.id, last, files, identity) != locked.refs["main"] for files in (saved, cleaned)
        ):
            what = "a page, AGENTS.md, a skill or a git setting (gsj's lock has only the case's commit id to tell by)"
            yield Drift(case.path, "changed", what)

    def _bank(self, folder: Path) -> Iterator[Drift]:
        if self._lock.taskbank is None:
            self.unchecked.append("the task bank and the texts of free prompts: the lock records no bank")
        elif not (folder / BANK_FILE).is_file():
            yield Drift(BANK_FILE, "removed", "task bank")
        elif hashlib.sha256(data := read_plain_bytes(folder / BANK_FILE)).hexdigest() != self._lock.taskbank.sha256:
            yield Drift(BANK_FILE, "changed", "task bank")
        elif self._lock.is_gsjs:
            yield from self._gsj_prompts(data)

    def _gsj_prompts(self, bank: bytes) -> Iterator[Drift]:
        """Its lock has no prompt texts, but the bank that it vouches for has."""
        if (rows := decode_bank(bank)) is None:
            self.unchecked.append("the texts of free prompts: the task bank has other columns than expected")
            return
        locked = {(row["case_id"], row["timestep"], row["prompt_id"]): row for row in rows}
        cards = set()
        for row in bank_rows(self._survey.contents, None):
            case_id, timestep, key = triple = row["case_id"], row["timestep"], row["prompt_id"]
            before = locked.get(triple, row)
            if before["prompt_text"] != row["prompt_text"]:
                path = self._survey.contents.cases[case_id].prompts_path(timestep)
                yield Drift(path, "changed", f"prompt {key} at timestep {timestep}")
            if decode_text((before["skill_card_text"] or "").encode(), BANK_FILE) != (row["skill_card_text"] or ""):
                cards.add(card_path(key.removeprefix("skill:")))
        for card in sorted(cards):
            yield Drift(card, "changed" if card in self._survey.contents.instructions else "removed", "skill")


def _pages(case: Case, locked: LockedCase) -> Iterator[Drift]:
    """A page that changed in every timestep is named once, in the first. A copy unlike the others is named too."""
    timesteps = sorted(case.timesteps)
    for number, change in _changes(locked.page_sha256, case.pages):
        holders = (step for step in timesteps if step >= number and number not in case.timesteps[step].odd_pages)
        lost_with = (step for step in sorted(locked.timesteps) if step >= number)
        first = 0 if case.pages_once else next(holders, None) or next(lost_with, number)
        yield Drift(case.page_path(number, first), change, f"page {number}")
    for step in timesteps:
        for number, digest in case.timesteps[step].odd_pages.items():
            if digest != locked.page_sha256.get(number, digest):
                yield Drift(case.page_path(number, step), "changed", f"page {number}")
