"""Other systems' rows as native ones. A row's own keys tell its shape, so one file may hold several."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.files.delimited import column_name
from rollbook.schemas.rows.cells import holds_messages, unpacked, without_nulls
from rollbook.schemas.rows.native import Row, Split, checked_row, number_as_text
from rollbook.schemas.rows.prompts import NO_PICTURES, messages_in
from rollbook.schemas.rows.workspaces import KEYS, shaped_workspace

Fields = dict[str, Any]

GYM_REQUEST = "responses_create_params"
PROMPT_COLUMNS = ("prompt", "messages", "question", "problem")
AGENT_COLUMNS = ("agent", "agent_ref", "agent_name")
BANK_COLUMNS = ("case_id", "timestep", "prompt_id", "split", "prompt_source", "prompt_text", "skill_card_text")

_NATIVE = frozenset(Row.__struct_fields__)
ANSWER_COLUMNS = ("answer", "expected_answer", "ground_truth")
_LABELS = ("id", "case_id", "timestep", "agent", "split", "samples", "image")
_MEANINGFUL = _NATIVE.union(PROMPT_COLUMNS, ANSWER_COLUMNS, AGENT_COLUMNS)
_GYM_AGENTS = ("agent_ref", "agent", "agent_name")
_SAMPLING = ("temperature", "top_p", "max_output_tokens")
_PICTURE = re.compile(r"^data:|\.(png|jpe?g|gif|webp|bmp|tiff?|svg)$", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_EVAL = re.compile(r"(eval(uation)?|test(ing)?|val(id|idation)?|dev|h[eo]ld.?out|benchmark)(?![a-z])")
_MAX_GYM_ID_LENGTH = 900  # a longer one stays in the metadata alone
_MAX_NOTES = 10
_MAX_KEYS_SHOWN = 12


@lru_cache(256)
def split_named(word: str) -> Split | None:
    """Other systems have several words for what must not be trained on."""
    if _EVAL.match(word := word.strip().lower()):
        return "eval"
    return "train" if re.match(r"train(ing)?(?![a-z])", word) else None


class _Layout(NamedTuple):
    """Where the rows with some set of keys hold what."""

    prompt: str
    sources: list[tuple[str, str]]  # a native key, and the row's
    others: list[str]
    is_verls: bool
    workspace: str | None  # among the others, since the column may as well be another system's


class _GymKeys(NamedTuple):
    """The first of each that a row fills counts."""

    answers: list[str]
    agents: list[str]
    split: str | None


class Shapes:
    """Reads one source's rows. In a table, a null is an empty cell, and any other column is metadata."""

    def __init__(
        self,
        *,
        is_table: bool = False,
        columns: tuple[str, ...] = (),
        cells_are_text: bool = False,
        prompt_column: str | None = None,
        answer_column: str | None = None,
    ) -> None:
        self.notes: dict[str, None] = {}  # what a person should know of how they were read
        self.found_answer_column = False
        self._is_table = is_table
        self._columns = columns  # where rows lack the keys of their empty cells
        self._cells_are_text = cells_are_text
        self._prompt_column = prompt_column
        self._answer_column = answer_column
        self._is_open = is_table or prompt_column is not None or answer_column is not None
        self._used: Collection[str] = ()
        self._reader_for = lru_cache(1024)(self._choose_reader)

    def row(self, given: object) -> Row:
        """`given` is sound JSON data, and is used up. Raises InputError with the key and the cause."""
        if type(given) is not dict:
            raise InputError(f"should be keys with values, not {given!r:.60}")
        if not self._is_open and _NATIVE.issuperset(given):
            return checked_row(given)
        return self._reader_for(self._columns or tuple(given))(given)

    def is_chosen(self, key: str) -> bool:
        """As the prompt's or the answer's."""
        return any(column_name(key) == column_name(name) for name in (self._prompt_column, self._answer_column) if name)

    def has_a_meaning(self, name: str) -> bool:
        return name in _MEANINGFUL

    def expect(self, used: Collection[str]) -> None:
        """From here on, rows may have been given a case and a timestep from these keys, which stay as metadata."""
        self._used = used
        if self._columns and used:
            self._columns = tuple(dict.fromkeys((*self._columns, "case_id", "timestep")))
        self._reader_for.cache_clear()

    def note(self, note: str) -> None:
        if len(self.notes) < _MAX_NOTES:
            self.notes[note] = None

    def _choose_reader(self, keys: tuple[str, ...]) -> Callable[[Fields], Row]:
        named = {column_name(key): key for key in reversed(keys)} | {key: key for key in keys}
        answers = _all(named, ANSWER_COLUMNS if self._answer_column is None else _spellings(self._answer_column))
        self.found_answer_column |= bool(answers)
        if self._prompt_column is None and {*BANK_COLUMNS}.issubset(keys):
            return _bank_row
        if self._prompt_column is None and GYM_REQUEST in keys:
            answers.sort(key=lambda key: column_name(key) != "expected_answer")
            return partial(self._gym_row, _GymKeys(answers, _all(named, _GYM_AGENTS), named.get("split")))
        prompts = _all(named, PROMPT_COLUMNS if self._prompt_column is None else _spellings(self._prompt_column))
        if not prompts:
            return partial(self._refuse_promptless, keys)
        prompt, is_verls = prompts[0], "reward_model" in keys or ("data_source" in keys and "extra_info" in keys)
        is_native = prompt == "prompt" and not self._is_open and not is_verls
        found = {key: _all(named, [key]) for key in (*_LABELS, "metadata", "tools")}
        found |= {"answer": answers, "agent": _all(named, AGENT_COLUMNS)}
        if is_native:
            found |= {key: _all(named, [key]) for key in ("epoch", "workspace")}
        else:  # beside a question, `system` may as well be an organ's
            found["system"] = _all(named, ["system_prompt", "system"] if prompt == "messages" else ["system_prompt"])
        sources = {native: names[0] for native, names in found.items() if names and names[0] != prompt}
        others = [key for key in keys if key != prompt and key not in sources.values()]
        if is_native and (unknown := [key for key in others if key not in self._used]):
            return partial(_refuse_unknown, unknown)
        may_be_ours = column_name(prompt) == "prompt" and not is_verls and named.get("workspace") in others
        workspace = named["workspace"] if may_be_ours else None
        if (kept := [key for key in others if key != workspace and key not in self._used]) and not is_verls:
            unused = _NATIVE - {*sources, "prompt", "epoch", *kept}
            listed = (f"{key!r:.60}{did_you_mean(key, unused, cutoff=0.8)}" for key in kept[:_MAX_KEYS_SHOWN])
            self.note(f"kept as metadata: {', '.join(listed)}{', ...' if len(kept) > _MAX_KEYS_SHOWN else ''}")
        return partial(self._flat_row, _Layout(prompt, [*sources.items()], others, is_verls, workspace))

    def _refuse_promptless(self, keys: tuple[str, ...], given: Fields) -> Row:
        listed = ", ".join(f"{key:.40}" for key in keys[:_MAX_KEYS_SHOWN]) or "nothing"
        advice = "" if self._prompt_column else ". If one of those is the prompt, name it with --prompt-column"
        raise InputError(f"{self._prompt_column or 'prompt'}: is required; the row has {listed}{advice}")

    def _flat_row(self, layout: _Layout, given: Fields) -> Row:
        fields = {native: value for native, key in layout.sources if (value := given.get(key)) is not None}
        if (prompt := given.get(layout.prompt)) is None:
            raise InputError(f"{layout.prompt}: is empty")
        fields["prompt"] = prompt
        others = {key: given.get(key) for key in layout.others}
        if self._is_table:
            others = {key: value for key, value in others.items() if value is not None}
            self._read_cells(layout.prompt, fields, others)
        if layout.workspace in others:
            self._read_workspace(layout.workspace, fields, others)
        if "system" in fields:
            fields["prompt"] = _under(fields.pop("system"), fields["prompt"])
        if type(fields.get("agent")) is dict:
            fields["agent"] = _agent_in(fields["agent"])
        if "image" in fields or "images" in others or "videos" in others:
            _refuse_pictures(fields, others)
        if type(word := fields.get("split")) is str:
            fields["split"] = self._split(word) if split_named(word) else word
        if layout.is_verls:
            self._read_verls(fields, others)
        if type(own := fields.get("metadata")) is dict:
            if twice := own.keys() & others.keys():
                raise InputError(f"{min(twice)}: is given twice, by itself and in metadata")
            others |= own
        elif own is not None:
            others["metadata"] = own
        fields["metadata"] = others
        return checked_row(fields, layout.prompt, is_foreign=True)

    def _read_workspace(self, key: str, fields: Fields, others: Fields) -> None:
        """It is ours if it has the shape of ours. From there on, its faults are errors."""
        try:
            cell = unpacked("workspace", others[key])
            if type(cell) is dict and not cell.keys().isdisjoint(KEYS):
                fields["workspace"] = shaped_workspace(cell)
                del others[key]
            elif cell is not None:
                self.note(f"kept as metadata: {key!r:.60}")
        except InputError as error:
            self.note(f"kept as metadata: {key!r:.60}, which is not a coding task's ({error})")

    def _read_cells(self, prompt_key: str, fields: Fields, others: Fields) -> None:
        if self._cells_are_text:
            self._read_text_cells(fields)
        if type(prompt := fields["prompt"]) is not str:
            fields["prompt"] = without_nulls(prompt)
        elif holds_messages(prompt):
            fields["prompt"] = unpacked(prompt_key, prompt)
        if (tools := fields.get("tools")) is not None:
            fields["tools"] = unpacked("tools", tools) if type(tools) is str else without_nulls(tools)
        for holder, key in ((fields, "metadata"), (fields, "agent"), (others, "reward_model"), (others, "extra_info")):
            if key in holder:
                holder[key] = unpacked(key, holder[key])

    def _read_text_cells(self, fields: Fields) -> None:
        for key in _LABELS:
            if type(fields.get(key)) is str:
                label = fields[key].strip()
                is_number = key in ("timestep", "samples") and label.isdecimal() and len(label) < 10
                fields[key] = int(label) if is_number else label or None
        for key in ("id", "answer"):
            if "E+" in (cell := fields.get(key) or "") and _ROUNDED.fullmatch(cell):
                self.note(f"an {key} in the form of 1.23457E+17 may be a number that a spreadsheet has rounded")

    def _read_verls(self, fields: Fields, others: Fields) -> None:
        if type(grading := others.get("reward_model")) is dict and self._answer_column is None:
            if "answer" in fields and grading.get("ground_truth") is not None:
                others["answer"] = fields.pop("answer")
            fields.setdefault("answer", grading.get("ground_truth"))
        if type(extra := others.get("extra_info")) is dict:
            if fields.get("split") is None and type(word := extra.get("split")) is str:
                fields["split"] = self._split(word)
            if not fields.get("tools") and type(arguments := extra.get("tools_kwargs")) is dict:
                fields["tools"] = [name for name, value in arguments.items() if value is not None]

    def _gym_row(self, keys: _GymKeys, given: Fields) -> Row:
        if self._is_table:
            given = {key: value for key, value in given.items() if value is not None}
        if type(request := given.pop(GYM_REQUEST, None)) is str:
            request = unpacked(GYM_REQUEST, request)
        elif self._is_table:
            request = without_nulls(request)
        if type(request) is not dict:
            raise InputError(f"{GYM_REQUEST}: should be keys with values, not {request!r:.60}")
        prompt = _under(request.pop("instructions", None), request.pop("input", None) or "")
        fields = {"prompt": prompt, "tools": request.pop("tools", None), "metadata": given}
        for key in keys.agents:
            if type(given.get(key)) is str or (key == "agent_ref" and given.get(key) is not None):
                fields["agent"] = _agent_in(unpacked(key, given.pop(key)))
                break
        for key in reversed(keys.answers):
            if given.get(key) is not None:
                fields["answer"] = given[key]
        if type(own_id := number_as_text(given.get("id"))) is str and 0 < len(own_id) < _MAX_GYM_ID_LENGTH:
            fields["id"] = own_id
        if given.get("case_id") is not None and given.get("timestep") is not None:
            fields |= {"case_id": given["case_id"], "timestep": given["timestep"]}
        if keys.split is not None and type(word := given.get(keys.split)) is str:
            fields["split"] = self._split(word)
        if request:
            given[GYM_REQUEST] = request
            for key in _SAMPLING:
                if request.get(key) is not None:
                    self.note(f"{GYM_REQUEST}.{key} is not obeyed, since the configuration's `sampling` decides")
        return checked_row(fields, f"{GYM_REQUEST}.input", is_foreign=True)

    def _split(self, word: str) -> Split | None:
        if (split := split_named(word)) == "eval" and word != "eval":
            self.note(f"the split {word!r:.40} is eval here, so its episodes are never batched")
        elif split is None and word:
            self.note(f"the split {word!r:.40} is not a word for eval, so its episodes may be trained on")
        return split


def _spellings(column: str) -> tuple[str, str]:
    return column, column_name(column)


def _all(named: dict[str, str], names: Iterable[str]) -> list[str]:
    return [named[name] for name in names if name in named]


def _under(system: object, prompt: object) -> object:
    if not system or not prompt or not isinstance(prompt, str | list):
        return prompt
    return [{"role": "system", "content": system}, *messages_in(prompt)]


def _agent_in(reference: object) -> object:
    return reference.get("name") if isinstance(reference, dict) else reference


def _refuse_pictures(fields: Fields, others: Fields) -> None:
    image = fields.get("image")  # a container's, if it is a name
    if isinstance(image, dict | list) or (isinstance(image, str) and _PICTURE.search(image)):
        raise InputError(f"image: {NO_PICTURES}")
    for key in ("images", "videos"):
        if others.get(key):
            raise InputError(f"{key}: {NO_PICTURES}")


def _refuse_unknown(keys: list[str], given: Fields) -> Row:
    if given.get("images"):
        raise InputError(f"images: {NO_PICTURES}")
    if "as_of" in keys:
        raise InputError(
            "as_of: stands in place of `timestep`, beside a `case_id`, and only in rows that are submitted with a"
            " `corpus`. To keep it as metadata, submit with --prompt-column prompt"
        )
    causes = "; ".join(f"{key:.60}: unknown key{did_you_mean(key, _NATIVE)}" for key in keys[:5])
    raise InputError(f"{causes}. To keep other keys as metadata, submit with --prompt-column prompt")


def _bank_row(given: Fields) -> Row:
    text_column = "prompt_text" if given.get("prompt_source") == "free" else "skill_card_text"
    for column in ("case_id", "timestep", "prompt_id", text_column):
        if given.get(column) is None:
            raise InputError(f"{column}: is empty")
    fields = {key: given.get(key) for key in ("case_id", "timestep", "split")}
    fields |= {"prompt": given[text_column], "image": given.get("sandbox_image") or None}
    fields["metadata"] = {key: given.get(key) for key in ("prompt_id", "prompt_source", "sandbox_image")}
    row = checked_row(fields, text_column)
    row.id = checked_row({"id": f"{row.case_id}/{row.timestep}/{given['prompt_id']}", "prompt": row.prompt}).id
    return row
