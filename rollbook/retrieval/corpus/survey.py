"""One pass over a corpus's folder, which gives what it says and every fault. No fault stops the pass."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rollbook.retrieval.corpus import layout
from rollbook.retrieval.corpus.case_files import TOKEN, TOKEN_RULE, Prompt, parse_case_file, parse_prompts
from rollbook.retrieval.corpus.contents import Case, Contents, Timestep, text_hash
from rollbook.retrieval.corpus.layout import CASE_FILE, PROMPTS_FILE, SPLITS, Entry, FaultyFile, Problem
from rollbook.retrieval.corpus.settings import CorpusSettings, read_settings
from rollbook.retrieval.git.identity import Identity, configured_identity
from rollbook.retrieval.snapshot import page_name
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.files.paths import is_folder

_LIKE_A_PAGE = re.compile(r"page[ _-]?0*([0-9]{1,9})(\.(md|txt|markdown))*", re.IGNORECASE)
_LIKE_A_TIMESTEP = re.compile(r"time[ _-]?step[ _-]?0*([0-9]{1,9})", re.IGNORECASE)


class Fault(NamedTuple):
    path: str  # from the corpus's root
    cause: str
    line: int | None = None

    def __str__(self) -> str:
        return Problem(self.cause, self.line).at(self.path)


def folded(name: str) -> str:
    """Names that fold alike are one folder on macOS and Windows, and one repository on a git host."""
    return unicodedata.normalize("NFC", name).casefold()


class Survey:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.contents = Contents()
        self.settings = CorpusSettings()
        self.identity: Identity | None = None
        self.faults: list[Fault] = []
        self._skills: set[str] = set()
        self._folded_ids: dict[str, Case] = {}
        self._parsed_prompts: dict[object, tuple[dict[int, dict[str, Prompt]], list[Problem]]] = {}
        self._read_root()
        self.faults.sort(key=lambda fault: (fault.path, fault.line or 0))

    def _fault(self, path: str, cause: str) -> None:
        self.faults.append(Fault(path, cause))

    def _note(self, path: str, problems: Iterable[Problem]) -> None:
        self.faults.extend(Fault(path, *problem) for problem in problems)

    @contextmanager
    def _noting(self, path: str) -> Iterator[str]:
        """Gives the full path, and makes faults of a failure to read it."""
        try:
            yield f"{self.root}/{path}"
        except FaultyFile as error:
            self._note(path, error.problems)

    def _list(self, path: str) -> dict[str, Entry]:
        with self._noting(path) as folder:
            return {entry.name: entry for entry in layout.list_folder(folder) if not layout.is_about_the_folder(entry)}
        return {}

    def _read(self, path: str) -> str | None:
        try:
            text = layout.read_plain_text(f"{self.root}/{path}")
        except FaultyFile as error:
            self._note(path, error.problems)
            return None
        if "\0" in text:
            self._fault(path, "is not text: it holds NUL bytes. If it is UTF-16, save it as UTF-8")
        return text

    def _stray(self, path: str, entry: Entry, cause: str) -> None:
        if layout.is_backup(entry.name):
            cause = "is an editor's backup or temporary file; delete it"
        elif entry.is_link and not entry.is_folder:
            with self._noting(path) as link:
                layout.refuse_dangling_link(link)
                self._fault(path, cause)
            return
        self._fault(path, cause)

    def _strays(self, folder: str, entries: Iterable[Entry], allowed: Sequence[str]) -> None:
        for entry in entries:
            if entry.name not in allowed:
                hint = did_you_mean(entry.name, allowed) or f": this folder holds only {', '.join(allowed)}"
                self._stray(f"{folder}{entry.name}", entry, _stray_cause(entry) + hint)

    def _read_root(self) -> None:
        entries = self._list(".")
        for entry in list(entries.values()):
            if entry.name == "cases":
                self._fault(entries.pop("cases").name, "has no split: move each case under train/cases or eval/cases")
            elif entry.name not in SPLITS and is_folder(self.root / entry.name / "cases"):
                self._fault(entries.pop(entry.name).name, "is a third split; the only splits are train and eval")
        self._strays("", entries.values(), layout.ROOT_NAMES)
        if layout.SETTINGS_FILE in entries:
            self._read_settings()
        if layout.AGENTS_FILE in entries:
            self._read_instruction(layout.AGENTS_FILE)
        for entry in self._list("skills").values() if "skills" in entries else ():
            self._read_skill(entry)
        for split in SPLITS:
            if split in entries:
                self._read_split(split)
        if not self.contents.cases:
            self._fault(".", "has no case under train/cases or eval/cases")

    def _read_settings(self) -> None:
        with self._noting(layout.SETTINGS_FILE):
            self.settings = read_settings(self.root)
        try:
            self.identity = configured_identity(self.settings.git, Path(layout.SETTINGS_FILE))
        except InputError as error:
            self._fault(layout.SETTINGS_FILE, str(error).removeprefix(f"{layout.SETTINGS_FILE}: "))

    def _read_instruction(self, path: str) -> str | None:
        with self._noting(path) as file:
            layout.refuse_link_past(0, file, self.root)
            if (text := self._read(path)) is not None:
                self.contents.instructions[path] = text
            return text
        return None

    def _read_skill(self, entry: Entry) -> None:
        path, card = f"skills/{entry.name}", layout.card_path(entry.name)
        if not entry.is_folder:
            self._stray(path, entry, f"is a stray file: a skill is a folder that holds {layout.SKILL_FILE}")
            return
        self._skills.add(entry.name)
        if not TOKEN.fullmatch(entry.name):
            self._fault(path, f"a skill's name should be {TOKEN_RULE}")
        if (text := self._read_instruction(card)) is not None and not text.strip():
            self._fault(card, "is empty")

    def _read_split(self, split: str) -> None:
        entries = self._list(split)
        self._strays(f"{split}/", entries.values(), ["cases"])
        for entry in self._list(f"{split}/cases").values() if "cases" in entries else ():
            case = Case(entry.name, split)
            if not entry.is_folder:
                self._stray(case.path, entry, "is a stray file: a case is a folder")
                continue
            self._check_id(case)
            self.contents.cases[f"{split}/{case.id}" if case.id in self.contents.cases else case.id] = case
            self._read_case(case)

    def _check_id(self, case: Case) -> None:
        other = self._folded_ids.setdefault(folded(case.id), case)
        if other.id != case.id:
            self._fault(case.path, f"has the name of {other.path} but for capitals or the encoding of accents")
        elif other is not case:
            self._fault(case.path, f"is in both train and eval: there is also {other.path}")
        if any(unicodedata.category(char) in ("Cc", "Cs") for char in case.id):
            self._fault(case.path, "a case's name should be UTF-8 without control characters")

    def _read_case(self, case: Case) -> None:
        entries = self._list(case.path)
        folders = sorted(filter(None, map(layout.timestep_number, entries)))
        for name in list(entries):
            if like := _LIKE_A_TIMESTEP.fullmatch(name):
                del entries[name]
                if layout.timestep_number(name) is None:
                    cause = f"should be named timestep-{like[1]}" if int(like[1]) else "timesteps count from 1"
                    self._fault(f"{case.path}/{name}", cause)
        self._strays(f"{case.path}/", entries.values(), [CASE_FILE, "pages", PROMPTS_FILE, "timestep-T"])
        faults_before = len(self.faults)
        listed = self._listed_timesteps(f"{case.path}/{CASE_FILE}") if CASE_FILE in entries else None
        if folders:
            for name in ("pages", PROMPTS_FILE, CASE_FILE):
                if name in entries and (name != CASE_FILE or listed is not None):
                    what = "its `timesteps` belong" if name == CASE_FILE else "it belongs"
                    cause = f"mixes two layouts: {what} where pages are stored once, but the case has timestep folders"
                    self._fault(f"{case.path}/{name}", cause)
            self._read_timestep_folders(case, folders)
            return
        if not listed and len(self.faults) == faults_before:
            self._fault(case.path, f"has no timestep: add timestep-T folders, or list `timesteps` in {CASE_FILE}")
        self._read_pages_once(case, listed or (), entries)

    def _listed_timesteps(self, path: str) -> tuple[int, ...] | None:
        with self._noting(path):
            if (text := self._read(path)) is not None:
                parsed = parse_case_file(text)
                self._note(path, parsed.problems)
                return parsed.timesteps
        return None

    def _read_pages_once(self, case: Case, timesteps: tuple[int, ...], entries: Collection[str]) -> None:
        case.pages_once = True
        found = self._read_pages(case, 0) if "pages" in entries else {}
        self._check_gaps(case, 0, found, max([0, *timesteps, *found]))
        case.pages = {number: digest for number, digest in found.items() if digest}
        asked = self._read_prompts(case.prompts_path(0), timesteps) if PROMPTS_FILE in entries else {}
        case.timesteps = {number: Timestep(asked.get(number, {})) for number in timesteps}

    def _read_timestep_folders(self, case: Case, timesteps: Sequence[int]) -> None:
        copies: dict[int, dict[int, str]] = defaultdict(dict)  # hashes, by page and then by timestep
        for timestep in timesteps:
            folder = f"{case.path}/timestep-{timestep}"
            entries = self._list(folder)
            self._strays(f"{folder}/", entries.values(), ["pages", PROMPTS_FILE])
            asked = self._read_prompts(case.prompts_path(timestep), None) if PROMPTS_FILE in entries else {}
            case.timesteps[timestep] = Timestep(asked.get(0, {}))
            found = self._read_pages(case, timestep) if "pages" in entries else {}
            self._check_gaps(case, timestep, found, timestep)
            for number, digest in found.items():
                if number > timestep:
                    self._fault(case.page_path(number, timestep), f"is a later page than timestep {timestep} may hold")
                elif digest:
                    copies[number][timestep] = digest
        for number, digests in copies.items():
            self._compare_copies(case, number, digests)

    def _compare_copies(self, case: Case, number: int, digests: dict[int, str]) -> None:
        """The text that most timesteps hold is taken for the page, so that the fault names the copy that was edited."""
        [(usual, _)] = Counter(digests.values()).most_common(1)
        case.pages[number] = usual
        first = next(timestep for timestep, digest in digests.items() if digest == usual)
        for timestep, digest in digests.items():
            if digest != usual:
                case.timesteps[timestep].odd_pages[number] = digest
                cause = f"differs from {case.page_path(number, first)}; a page is the same in every timestep"
                self._fault(case.page_path(number, timestep), cause)

    def _read_pages(self, case: Case, timestep: int) -> dict[int, str | None]:
        """The hash of each page that is there, or None if it cannot be used."""
        folder = case.pages_path(timestep)
        found: dict[int, str | None] = {}
        for entry in self._list(folder).values():
            path = f"{folder}/{entry.name}"
            if (number := layout.page_number(entry.name)) is None:
                self._stray(path, entry, _not_a_page(entry))
                continue
            if entry.is_link:
                with self._noting(path) as file:
                    layout.refuse_link_past(number, file, self.root / case.path)
            text = self._read(path)
            found[number] = None if text is None else text_hash(text)
        return found

    def _check_gaps(self, case: Case, timestep: int, found: Collection[int], last: int) -> None:
        previous = 0
        for number in [*sorted(number for number in found if number <= last), last + 1]:
            if number > previous + 1:
                others = f", and so are the pages up to {page_name(number - 1)}" if number > previous + 2 else ""
                cause = f"is missing{others}: pages run from 1 to {last} with no gap"
                self._fault(case.page_path(previous + 1, timestep), cause)
            previous = number

    def _read_prompts(self, path: str, timesteps: tuple[int, ...] | None) -> dict[int, dict[str, Prompt]]:
        with self._noting(path):
            if (text := self._read(path)) is not None:
                key = text, timesteps  # most corpora repeat one file thousands of times
                if key not in self._parsed_prompts:
                    self._parsed_prompts[key] = parse_prompts(text, self._skills, timesteps)
                asked, problems = self._parsed_prompts[key]
                self._note(path, problems)
                return asked
        return {}


def _stray_cause(entry: Entry) -> str:
    return "is a stray folder" if entry.is_folder else "is a stray file"


def _not_a_page(entry: Entry) -> str:
    if like := _LIKE_A_PAGE.fullmatch(entry.name):
        return f"should be named {page_name(int(like[1]))}" if int(like[1]) else "pages count from 1"
    return f"{_stray_cause(entry)}: pages are named {page_name(1)} and so on"
