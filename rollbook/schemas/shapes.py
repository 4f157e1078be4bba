"""Other systems' rows as native ones. A row's own keys tell its shape, so one file may hold several."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from rollbook.schemas.delimited import column_name
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.json_text import json_field, parse_json
from rollbook.schemas.prompts import NO_PICTURES
from rollbook.schemas.rows import Row, Split, checked_row

Fields = dict[str, Any]

GYM_REQUEST = "responses_create_params"
PROMPT_COLUMNS = ("prompt", "messages", "question", "problem")

_NATIVE = frozenset(Row.__struct_fields__)
_ANSWERS = ("answer", "expected_answer", "ground_truth")
_AGENTS = ("agent", "agent_ref", "agent_name")
_LABELS = ("id", "case_id", "timestep", "agent", "split", "samples", "image")
_BANK = frozenset(("case_id", "timestep", "prompt_id", "prompt_source"))
_SAMPLING = ("temperature", "top_p", "max_output_tokens")
_PICTURE = re.compile(r"^data:|\.(png|jpe?g|gif|webp|bmp|tiff?|svg)$", re.IGNORECASE)
_MAX_NOTES = 10


@lru_cache(256)
def split_named(word: str) -> Split | None:
    """Other systems have several words for what must not be trained on."""
    if re.match(r"(eval(uation)?|test(ing)?|val(id|idation)?|dev)(?![a-z])", word := word.strip().lower()):
        return "eval"
    return "train" if re.match(r"train(ing)?(?![a-z])", word) else None


class _Layout(NamedTuple):
    """Where the rows with some set of keys hold what."""

    prompt: str
    sources: list[tuple[str, str]]  # a native key, and the row's
    others: list[str]
    is_verls: bool


class Shapes:
    """Reads one source's rows. In a table, a null is an empty cell, and any other column is metadata."""

    def __init__(
        self,
        *,
        is_table: bool = False,
        cells_are_text: bool = False,
        prompt_column: str | None = None,
        answer_column: str | None = None,
    ) -> None:
        self.notes: dict[str, None] = {}  # what a person should know of how they were read
        self.found_answer_column = False
        self._is_table = is_table
        self._cells_are_text = cells_are_text
        self._prompt_column = prompt_column
        self._answer_column = answer_column
        self._is_open = is_table or prompt_column is not None or answer_column is not None
        self._reader_for = lru_cache(1024)(self._choose_reader)

    def row(self, given: object) -> Row:
        """`given` is sound JSON data, and is used up. Raises InputError with the key and the cause."""
        if type(given) is not dict:
            raise InputError(f"should be keys with values, not {given!r:.60}")
        if not self._is_open and _NATIVE.issuperset(given):
            return checked_row(given)
        if self._is_table and None in given.values():
            given = {key: value for key, value in given.items() if value is not None}
        return self._reader_for(tuple(given))(given)

    def _note(self, note: str) -> None:
        if len(self.notes) < _MAX_NOTES:
            self.notes[note] = None

    def _choose_reader(self, keys: tuple[str, ...]) -> Callable[[Fields], Row]:
        named = {column_name(key): key for key in reversed(keys)} | {key: key for key in keys}
        answer = _first(named, _ANSWERS if self._answer_column is None else _spellings(self._answer_column))
        self.found_answer_column |= answer is not None
        if self._prompt_column is None and GYM_REQUEST in keys:
            return partial(self._gym_row, answer)
        prompt = _first(named, PROMPT_COLUMNS if self._prompt_column is None else _spellings(self._prompt_column))
        if prompt is None:
            return _bank_row if _BANK.issubset(keys) else partial(self._refuse_promptless, keys)
        sources = {"answer": answer, "agent": _first(named, _AGENTS)}
        sources |= {key: named.get(key) for key in (*_LABELS, "metadata", "tools") if key != "agent"}
        is_verls = "reward_model" in keys or ("data_source" in keys and "extra_info" in keys)
        is_native = prompt == "prompt" and not self._is_open and not is_verls
        sources["epoch"] = named.get("epoch") if is_native else None
        taken = [(native, key) for native, key in sources.items() if key is not None and key != prompt]
        others = [key for key in keys if key != prompt and key not in sources.values()]
        if is_native and others:
            return partial(_refuse_unknown, others)
        if not is_verls:
            for key in others:
                self._note(f"{key!r:.60} is kept as metadata{did_you_mean(key, _NATIVE - {*keys, 'prompt', 'epoch'})}")
        return partial(self._flat_row, _Layout(prompt, taken, others, is_verls))

    def _refuse_promptless(self, keys: tuple[str, ...], given: Fields) -> Row:
        listed = ", ".join(f"{key:.40}" for key in keys[:12]) or "nothing"
        wanted, cause = self._prompt_column or "prompt", "is empty or missing" if self._is_table else "is required"
        advice = "" if self._prompt_column else ". If one of those is the prompt, name it with --prompt-column"
        raise InputError(f"{wanted}: {cause}; the row has {listed}{advice}")

    def _flat_row(self, layout: _Layout, given: Fields) -> Row:
        fields = {native: given[key] for native, key in layout.sources}
        fields["prompt"] = given[layout.prompt]
        others = {key: given[key] for key in layout.others}
        if self._is_table:
            self._read_cells(fields, others)
        if type(fields.get("agent")) is dict:
            fields["agent"] = _agent_in(fields["agent"])
        if "image" in fields or "images" in others or "videos" in others:
            _refuse_pictures(fields, others)
        if type(word := fields.get("split")) is str:
            fields["split"] = self._split(word) or word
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

    def _read_cells(self, fields: Fields, others: Fields) -> None:
        if self._cells_are_text:
            for key in _LABELS:
                if key in fields:
                    label = fields[key].strip()
                    is_number = key in ("timestep", "samples") and label.isdecimal() and len(label) < 10
                    fields[key] = int(label) if is_number else label or None
        if type(prompt := fields["prompt"]) is str and prompt.startswith("[") and '"role"' in prompt[:200]:
            fields["prompt"] = _unpacked("prompt", prompt, or_text=True)
        for holder, keys in ((fields, ("metadata", "tools")), (others, ("reward_model", "extra_info"))):
            for key in keys:
                if key in holder:
                    holder[key] = _unpacked(key, holder[key])
        if "tools" in fields:
            fields["tools"] = _without_nulls(fields["tools"])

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

    def _gym_row(self, answer: str | None, given: Fields) -> Row:
        if type(request := _unpacked(GYM_REQUEST, given.pop(GYM_REQUEST))) is not dict:
            raise InputError(f"{GYM_REQUEST}: should be keys with values, not {request!r:.60}")
        request = _without_nulls(request) if self._is_table else request
        prompt, instructions = request.pop("input", None) or "", request.pop("instructions", None)
        if instructions and prompt and isinstance(prompt, str | list):
            items = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            prompt = [{"role": "system", "content": instructions}, *items]
        agent = _agent_in(_unpacked("agent_ref", given.pop("agent_ref", None)))
        if agent is None and type(given.get("agent")) is str:
            agent = given.pop("agent")
        fields = {"prompt": prompt, "tools": request.pop("tools", None), "agent": agent, "metadata": given}
        fields["answer"] = None if answer is None else given.get(answer)
        if type(own_id := given.get("id")) in (str, int) and 0 < len(str(own_id)) < 900:
            fields["id"] = str(own_id)
        if given.get("case_id") is not None and given.get("timestep") is not None:
            fields |= {"case_id": given["case_id"], "timestep": given["timestep"]}
        if type(word := given.get("split")) is str:
            fields["split"] = self._split(word)
        if request:
            given[GYM_REQUEST] = request
            for key in _SAMPLING:
                if request.get(key) is not None:
                    self._note(f"{GYM_REQUEST}.{key} is not obeyed, since the configuration's `sampling` decides")
        return checked_row(fields, f"{GYM_REQUEST}.input", is_foreign=True)

    def _split(self, word: str) -> Split | None:
        if (split := split_named(word)) == "eval" and word != "eval":
            self._note(f"the split {word!r:.40} is eval here, so its episodes are never batched")
        return split


def _spellings(column: str) -> tuple[str, str]:
    return column, column_name(column)


def _first(named: dict[str, str], names: Iterable[str]) -> str | None:
    return next((named[name] for name in names if name in named), None)


def _agent_in(reference: object) -> object:
    return reference.get("name") if isinstance(reference, dict) else reference


def _unpacked(key: str, value: object, *, or_text: bool = False) -> Any:
    """A table often holds a nested value as its JSON."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        parsed = parse_json(value)
    except InputError as error:
        if or_text:
            return value
        raise InputError(f"{key}: {error}") from None
    json_field(key, parsed)
    return parsed


def _without_nulls(value: Any) -> Any:
    """A column has one type, so each row is given every other row's keys, with nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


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
    causes = "; ".join(f"{key:.60}: unknown key{did_you_mean(key, _NATIVE)}" for key in keys[:5])
    raise InputError(f"{causes}. To keep other keys as metadata, submit with --prompt-column prompt")


def _bank_row(given: Fields) -> Row:
    text_column = "prompt_text" if given["prompt_source"] == "free" else "skill_card_text"
    if given.get(text_column) is None:
        raise InputError(f"{text_column}: is empty")
    fields = {key: given.get(key) for key in ("case_id", "timestep", "split", "agent")}
    fields |= {"prompt": given[text_column], "image": given.get("sandbox_image") or None}
    fields["metadata"] = {key: given.get(key) for key in ("prompt_id", "prompt_source", "sandbox_image")}
    row = checked_row(fields, text_column)
    row.id = checked_row({"id": f"{row.case_id}/{row.timestep}/{given['prompt_id']}", "prompt": row.prompt}).id
    return row
