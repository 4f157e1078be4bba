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
from rollbook.retrieval.corpus.contents import text_hash
from rollbook.retrieval.corpus.importing.ordering import in_timesteps
from rollbook.retrieval.corpus.importing.source import Source, SourcePage, refuse
from rollbook.retrieval.corpus.survey import folded
from rollbook.retrieval.snapshot import page_name
from rollbook.schemas.errors import InputError, did_you_mean

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]|^[. ]|[. ]$')
_MAX_ID_BYTES = 200
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass(frozen=True)
class NewCase:
    name: str  # as the source has it
    id: str
    split: str
    pages: Sequence[SourcePage]
    timesteps: Sequence[int]


def case_id_of(name: str) -> str:
    """The name itself, wherever a folder can have it."""
    safe = _UNSAFE.sub("_", unicodedata.normalize("NFC", name))  # as a keyboard types it, not as macOS stores it
    if len(safe.encode()) > _MAX_ID_BYTES:
        safe = f"{safe.encode()[: _MAX_ID_BYTES - 9].decode(errors='ignore')}-{text_hash(name)[:8]}"
    return f"_{safe}" if not safe or layout.is_system_litter(safe) else safe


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
    for prompt in prompts:
        if not prompt.strip() or re.search("[\ud800-\udfff]", prompt):
            raise InputError("--prompt: should be UTF-8 text that is not empty")
    _check_room(root, cases)
    try:
        with ExitStack() as undo:
            _make_folder(root, undo)
            drafts = root / f".import-{uuid.uuid4().hex}"  # hidden, so no part of the corpus
            undo.callback(shutil.rmtree, drafts, ignore_errors=True)
            for case in cases:
                _write_case(drafts / case.id, case, prompts)
            for case in cases:
                _make_folder(folder := root / case.split / "cases", undo)
                (drafts / case.id).rename(folder / case.id)
                undo.callback(shutil.rmtree, folder / case.id, ignore_errors=True)
            drafts.rmdir()
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{root}: cannot be written to: {error.strerror}") from None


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


def _write_case(folder: Path, case: NewCase, prompts: Sequence[str]) -> None:
    (folder / "pages").mkdir(parents=True)
    sources = {}
    for number, page in enumerate(case.pages, 1):
        (folder / "pages" / page_name(number)).write_bytes(page.text.encode())
        sources[number] = _encodable(f"{page.origin} ({page.typed_date})" if page.typed_date else page.origin)
    title = {} if case.name == case.id else {"title": _encodable(case.name)}
    about = _as_yaml({**title, "timesteps": list(case.timesteps)}, None) + _as_yaml({"sources": sources})
    (folder / layout.CASE_FILE).write_bytes(about)
    if prompts:
        entries = [{"id": f"free:prompt-{n}", "source": "free", "text": text} for n, text in enumerate(prompts, 1)]
        (folder / layout.PROMPTS_FILE).write_bytes(_as_yaml({"prompts": entries}))


def _encodable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _as_yaml(keys: object, flow: bool | None = False) -> bytes:
    return yaml.dump(
        keys, Dumper=_DUMPER, default_flow_style=flow, allow_unicode=True, sort_keys=False, width=120
    ).encode()
