"""Makes cases of a source's pages, and adds them to a corpus: all of them or none."""

import re
import shutil
import unicodedata
import uuid
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import yaml

from rollbook.retrieval.corpus import layout
from rollbook.retrieval.corpus.importing.ordering import in_timesteps
from rollbook.retrieval.corpus.importing.source import Source, SourcePage, refuse
from rollbook.retrieval.corpus.names import case_id_of
from rollbook.retrieval.corpus.survey import folded
from rollbook.retrieval.corpus.timeline import spelling
from rollbook.retrieval.snapshot import page_name
from rollbook.schemas.errors import InputError, did_you_mean

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass(frozen=True)
class NewCase:
    name: str  # as the source has it
    id: str
    split: str
    pages: Sequence[SourcePage]
    timesteps: Sequence[int]

    @property
    def dates(self) -> dict[int, str]:
        """By page. Either all have one or none has."""
        spans = enumerate((page.date for page in self.pages), 1)
        return {number: spelling(span) for number, span in spans if span and not span.is_a_count}

    def latest_page(self, timestep: int) -> int:
        """The number of the one whose date ends last. Within a timestep, pages are not in that order."""
        return max((page.date.last, number) for number, page in enumerate(self.pages[:timestep], 1) if page.date)[1]


def plan_cases(source: Source, eval_names: Collection[str]) -> list[NewCase]:
    cases: dict[str, NewCase] = {}
    known = {*source.cases, *map(case_id_of, source.cases)}
    errors = [
        f"--eval: there is no case {name!r}{did_you_mean(name, known)}" for name in eval_names if name not in known
    ]
    for name, pages in sorted(source.cases.items()):
        try:
            steps = in_timesteps(pages)
        except InputError as error:
            errors.append(str(error))
            continue
        case_id = case_id_of(name)
        split = "eval" if name in eval_names or case_id in eval_names else source.splits.get(name, "train")
        case = NewCase(name, case_id, split, [page for step in steps for page in step], [*accumulate(map(len, steps))])
        if (other := cases.setdefault(folded(unicodedata.normalize("NFKC", case_id)), case)) is not case:
            errors.append(f"the cases {other.name!r} and {name!r} are too alike; spell them the same, or rename one")
    refuse(errors)
    return list(cases.values())


def add_cases(root: Path, cases: Sequence[NewCase], prompts: Sequence[str]) -> None:
    prompts_file = _prompts_file(prompts)
    _check_room(root, cases)
    try:
        with ExitStack() as undo:
            _make_folder(root, undo)
            drafts = root / f".import-{uuid.uuid4().hex}"  # hidden, so no part of the corpus
            undo.callback(shutil.rmtree, drafts, ignore_errors=True)
            for case in cases:
                _write_case(drafts / case.id, case, prompts_file)
            for case in cases:
                _make_folder(folder := root / case.split / "cases", undo)
                (drafts / case.id).rename(folder / case.id)
                undo.callback(shutil.rmtree, folder / case.id, ignore_errors=True)
            drafts.rmdir()
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{root}: cannot be written to: {error.strerror}") from None


def hold_out(root: Path, cases: Sequence[NewCase], prompts: Sequence[str]) -> list[NewCase]:
    """Where an import is repeated only to put some of its cases in eval, moves those, and gives them."""
    train, held = root / "train" / "cases", root / "eval" / "cases"
    folders = [held / case.id if (held / case.id).is_dir() else train / case.id for case in cases]
    moved = [case for case, at in zip(cases, folders, strict=True) if case.split == "eval" and at.parent == train]
    if not moved or not all(_holds(folder, case, prompts) for case, folder in zip(cases, folders, strict=True)):
        return []
    try:
        with ExitStack() as undo:
            _make_folder(held, undo)
            for case in moved:
                (train / case.id).rename(held / case.id)
                undo.callback((held / case.id).rename, train / case.id)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{root}: cannot be written to: {error.strerror}") from None
    return moved


def _holds(folder: Path, case: NewCase, prompts: Sequence[str]) -> bool:
    files = {f"pages/{page_name(number)}": page.text.encode() for number, page in enumerate(case.pages, 1)}
    files |= {layout.PROMPTS_FILE: _prompts_file(prompts)} if prompts else {}
    return all((folder / name).is_file() and layout.read_plain_bytes(folder / name) == files[name] for name in files)


def _check_room(root: Path, cases: Sequence[NewCase]) -> None:
    if not root.exists():
        return
    names = [entry.name for entry in layout.list_folder(root) if not layout.is_about_the_folder(entry)]
    folders = [folder for split in layout.SPLITS if (folder := root / split / "cases").is_dir()]
    if not folders and (others := [name for name in names if name not in layout.ROOT_NAMES]):
        raise InputError(f"{root}: is no corpus, and is not empty: it holds {others[0]}. Name another folder with -o")
    taken = {folded(entry.name): folder / entry.name for folder in folders for entry in layout.list_folder(folder)}
    clashes = [taken[key] for case in cases if (key := folded(case.id)) in taken]
    refuse([f"{path}: exists, and is never overwritten; remove it, or name another folder with -o" for path in clashes])


def _make_folder(folder: Path, undo: ExitStack) -> None:
    for missing in [path for path in (*reversed(folder.parents), folder) if not path.exists()]:
        missing.mkdir()
        undo.callback(missing.rmdir)


def _write_case(folder: Path, case: NewCase, prompts_file: bytes) -> None:
    (folder / "pages").mkdir(parents=True)
    sources = {}
    for number, page in enumerate(case.pages, 1):
        (folder / "pages" / page_name(number)).write_bytes(page.text.encode())
        sources[number] = _encodable(f"{page.origin} ({page.typed_date})" if page.typed_date else page.origin)
    title = {} if case.name == case.id else {"title": _encodable(case.name)}
    about = _as_yaml({**title, "timesteps": list(case.timesteps)}, None) + _as_yaml({"sources": sources})
    (folder / layout.CASE_FILE).write_bytes(about + (_as_yaml({"dates": dates}) if (dates := case.dates) else b""))
    if prompts_file:
        (folder / layout.PROMPTS_FILE).write_bytes(prompts_file)


def _prompts_file(prompts: Sequence[str]) -> bytes:
    for prompt in prompts:
        if not prompt.strip() or re.search("[\ud800-\udfff]", prompt):
            raise InputError("--prompt: should be UTF-8 text that is not empty")
    entries = [{"id": f"free:prompt-{n}", "source": "free", "text": text} for n, text in enumerate(prompts, 1)]
    return _as_yaml({"prompts": entries}) if entries else b""


def _encodable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _as_yaml(keys: object, flow: bool | None = False) -> bytes:
    return yaml.dump(
        keys, Dumper=_DUMPER, default_flow_style=flow, allow_unicode=True, sort_keys=False, width=120
    ).encode()
