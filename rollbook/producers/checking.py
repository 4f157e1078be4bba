"""Reads, routes and checks a whole source. Nothing here touches the log, so every error comes before any work."""

import logging
from collections.abc import Mapping
from pathlib import Path

from rollbook.producers.answer_checks import AnswerChecks
from rollbook.producers.dating.dated_rows import DatedRows
from rollbook.producers.progress import Progress
from rollbook.producers.refusals import Refusals
from rollbook.producers.routing import Placement, Router
from rollbook.producers.task_files.batches import Rows
from rollbook.producers.task_files.source import Source, TaskSource, open_source
from rollbook.producers.task_folders import TaskFolders
from rollbook.producers.task_set import Origin, TaskSet
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.events import MAX_SAMPLES, TaskKey
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.rows.cells import unpacked
from rollbook.schemas.rows.likely_columns import likely_answer, likely_prompt
from rollbook.schemas.rows.native import Row, Split, row_fingerprint
from rollbook.schemas.rows.routes import DEFAULT, merged_map
from rollbook.schemas.rows.shapes import ANSWER_COLUMNS, GYM_REQUEST, PROMPT_COLUMNS, Shapes
from rollbook.schemas.rows.tool_servers import check_served
from rollbook.schemas.rows.workspaces import shaped_workspace
from rollbook.schemas.sections.agent import CASE_TOOLS, needs_an_evaluator

logger = logging.getLogger(__name__)

_Asked = tuple[str | None, str | None, int | None, Split | None, str | None]  # agent, case, timestep, split, image

_MAX_NAMES_SHOWN = 50
_MAX_PLACED = 2**16
_MAX_UNPLACED = 2**10


def read_tasks(
    config: Config,
    source: TaskSource,
    run: str,
    *,
    agent: str | None = None,
    agent_map: Mapping[str, str] | None = None,
    samples: int | None = None,
    skip_invalid: bool = False,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    case_column: str | None = None,
    dates: str | None = None,
) -> TaskSet:
    """`samples` is for rows that give none."""
    checked_name("run", run)
    if samples is not None:
        samples = checked_number("the number of samples", samples, 1, MAX_SAMPLES)
    for column in (prompt_column, answer_column, case_column):
        if column is not None:
            checked_name("column", column)
    routes = merged_map(config.agent_map, agent_map, agent)
    known = [prompt_column] if prompt_column else [*PROMPT_COLUMNS, GYM_REQUEST]
    with open_source(source, known, may_guess=prompt_column is None) as opened:
        if prompt_column is None and opened.columns and {*known}.isdisjoint(opened.columns):
            prompt_column, answer_column = _guessed_columns(opened, answer_column)
        shapes = Shapes(
            is_table=opened.is_table,
            columns=opened.columns,
            cells_are_text=opened.cells_are_text,
            prompt_column=prompt_column,
            answer_column=answer_column,
        )
        tasks = TaskSet(run, Origin(opened.name, opened.unit, opened.format, routes))
        checker = _Checker(config, tasks, shapes, TaskFolders(config, opened.file), samples, skip_invalid)
        checker.read(opened, case_column, dates)
    if answer_column is not None and not shapes.found_answer_column:
        raise InputError(f"{opened.name}: no row has {answer_column!r}, which --answer-column names")
    if opened.file is not None:
        _keep_from_agents(config, opened.file, tasks)
    checker.warn()
    return tasks


def _guessed_columns(source: Source, answer_column: str | None) -> tuple[str | None, str | None]:
    """Beside a prompt's column that is known or named, the answer's is never guessed: it would change tasks' ids."""
    prompt = likely_prompt(source.columns)
    has_answers = answer_column is not None or not {*ANSWER_COLUMNS}.isdisjoint(source.columns)
    answer = None if has_answers else likely_answer(source.columns)
    taken = f"the prompt from the column {prompt!r:.60}" + (f", and the answer from {answer!r:.60}" if answer else "")
    logger.warning("%s: took %s. --prompt-column and --answer-column name others", source.name, taken)
    return prompt, answer or answer_column


class _Checker:
    def __init__(
        self, config: Config, tasks: TaskSet, shapes: Shapes, folders: TaskFolders, samples: int | None, skipping: bool
    ) -> None:
        self._config = config
        self._tasks = tasks
        self._shapes = shapes
        self._folders = folders
        self._samples = samples
        self._router = Router(config, tasks.origin.agent_map)
        self._refusals = Refusals(tasks.origin.name, tasks.origin.unit, skipping=skipping)
        self._placed: dict[_Asked, int] = {}
        self._unplaced: dict[_Asked, InputError] = {}
        self._indexes: dict[Placement, int] = {}
        self._unmatched = {name: None for name in tasks.origin.agent_map if name != DEFAULT}
        self._asked: set[str] = set()  # enough of the rows' agents for a hint
        self._answers = AnswerChecks(config)
        self._given_tools: set[str] = set()  # the agents with rows that replace their tools
        self._repeats: dict[str | TaskKey, int] = {}

    def read(self, source: Source, case_column: str | None, dates: str | None) -> None:
        progress, tasks, refusals = Progress("Checked {} rows"), self._tasks, self._refusals
        for batch in DatedRows(source, self._shapes, self._router, case_column, dates).batches():
            tasks.store(rows := self._sound_rows(batch))
            self._answers.see(rows)
            progress.reached(len(tasks) + len(refusals.skipped), source.fraction_read())
        refusals.raise_if_fatal()
        if not tasks:
            because = f", since every row is invalid:\n{refusals.in_words()}" if refusals.skipped else ""
            raise InputError(f"{source.name}: holds no tasks{because}")
        tasks.skipped = refusals.skipped

    def _sound_rows(self, batch: Rows) -> list[Row]:
        """This loop is most of a dry run's time, so it calls little."""
        tasks, row_of, placed, samples = self._tasks, self._shapes.row, self._placed, self._samples
        indexes, placements, numbers, places = tasks.indexes, tasks.placements, tasks.numbers, tasks.placed
        rows, served, need_a_test = [], dict[str, object](), self._router.workspaces.need_a_test
        templates = self._router.templates
        for number, given in zip(batch.numbers, batch.values, strict=True):
            try:
                if isinstance(given, InputError):
                    raise given
                # Gym and verl have no use for an `id`, so theirs need not be unique.
                may_repeat = type(given) is dict and (GYM_REQUEST in given or "reward_model" in given)
                row = row_of(given)
                asked = row.agent, row.case_id, row.timestep, row.split, row.image
                if (place := placed.get(asked)) is None:
                    place = self._place_by_name(row)
                row.agent, row.split, _, _, _ = placements[place]
                if row.tools is not None and row.tools is not served.get(row.agent):
                    check_served(self._config, row.agent, row.tools)
                    served[row.agent] = row.tools
                    self._given_tools.add(row.agent)
                if row.workspace is not None or row.agent in need_a_test:
                    self._check_workspace(row, row.agent)
                if row.agent in templates:
                    self._router.check_blanks(row.agent, row.answer, row.metadata)
                may_repeat |= row.id is None
                row.id = task_id = row.id or row_fingerprint(row)
                if row.epoch or indexes.setdefault(task_id, index := len(numbers)) != index:
                    self._enter(row, task_id, may_repeat)
            except InputError as error:
                self._refusals.add(number, error)
                continue
            if row.samples is None:
                row.samples = samples
            rows.append(row)
            numbers.append(number)
            places.append(place)
        return rows

    def _check_workspace(self, row: Row, agent: str) -> None:
        if row.workspace is not None:
            self._folders.read_into(row)
        elif row.metadata and "workspace" in row.metadata:  # its agent shows that it was meant as ours
            shaped_workspace(unpacked("workspace", row.metadata["workspace"]))
            raise InputError("workspace: is read only beside `prompt`, and is metadata here. Rename the prompt's key")
        self._router.workspaces.check(agent, row.workspace)

    def _place_by_name(self, row: Row) -> int:
        """Gives the row its case's id, where it has the name that the case was imported under."""
        if row.case_id is not None:
            row.case_id = self._router.case_names.find(row.case_id) or row.case_id
        asked = row.agent, row.case_id, row.timestep, row.split, row.image
        return self._placed[asked] if asked in self._placed else self._place(asked)

    def _place(self, asked: _Asked) -> int:
        if asked in self._unplaced:
            raise self._unplaced[asked].with_traceback(None)
        for remembered, most in ((self._placed, _MAX_PLACED), (self._unplaced, _MAX_UNPLACED)):
            if len(remembered) >= most:
                remembered.clear()
        if (agent := asked[0]) is not None:
            self._unmatched.pop(agent, None)
            self._asked.update([agent] if len(self._asked) < _MAX_UNPLACED else [])
        try:
            placement = self._router.place(self._tasks.run, *asked)
            if self._config.agents[placement.agent].embodiment is not None:
                raise InputError(f"agent: {needs_an_evaluator(placement.agent)}")
        except InputError as error:
            self._unplaced[asked] = error
            raise
        index = self._placed[asked] = self._indexes.setdefault(placement, len(self._indexes))
        if index == len(self._tasks.placements):
            self._tasks.placements.append(placement)
        return index

    def _enter(self, row: Row, task_id: str, may_repeat: bool) -> None:
        """Equal rows are separate tasks, and their ids survive reordering the file."""
        tasks = self._tasks
        tasks.has_epochs |= bool(row.epoch)
        key = first = (task_id, row.epoch) if row.epoch else task_id
        while (earlier := tasks.indexes.setdefault(key, len(tasks))) != len(tasks):
            if not may_repeat:
                other = f"{tasks.origin.unit} {tasks.numbers[earlier]}"
                raise InputError(f"id: {task_id!r} is already the id of {other}. Make ids unique, or rename the key")
            repeat = self._repeats[first] = self._repeats.get(first, 1) + 1
            row.id = f"{task_id}-{repeat}"
            key = (row.id, row.epoch) if row.epoch else row.id

    def warn(self) -> None:
        tasks, routes = self._tasks, self._tasks.origin.agent_map
        for note in self._shapes.notes:
            logger.warning("%s: %s", tasks.origin.name, note)
        overridden = {each.asked_agent for each in tasks.placements if each.routed_by == "default"}
        if names := sorted(name for name in overridden if name not in (None, routes.get(DEFAULT)) if name):
            more = f" and {len(names) - _MAX_NAMES_SHOWN:,} more" if len(names) > _MAX_NAMES_SHOWN else ""
            listed = ", ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
            logger.warning("Agent %r runs rows that asked for %s%s", routes[DEFAULT], listed, more)
        for name in self._unmatched if self._asked else ():
            logger.warning("agent_map: no row asks for %r%s", name, did_you_mean(name, self._asked - {*routes}))
        self._answers.warn_of_objects()
        if tasks.origin.format != "rows":  # a trainer hands over rows at every step
            self._answers.warn_of_short_ones(tasks.origin.name)
            self._answers.warn_of_none(tasks.origin.name, {each.agent for each in tasks.placements})
        self._warn_of_missing_cases()
        if tasks.skipped:
            counts = f"{len(tasks.skipped):,} of {len(tasks.skipped) + len(tasks):,}"
            logger.warning("Skipping %s rows as invalid:\n%s", counts, self._refusals.in_words())

    def _warn_of_missing_cases(self) -> None:
        placements = self._tasks.placements
        provided = {each.agent for each in placements if each.snapshot} | self._given_tools
        for name in sorted({each.agent for each in placements} - provided):
            agent = self._config.agents[name]
            is_a_default = agent.kind == "pi" and self._router.corpus is None
            if not is_a_default and (tool := next((tool for tool in agent.tools if tool in CASE_TOOLS), None)):
                logger.warning(
                    "%s: no row of agent %r has a case, so every call of its tool %s will fail. Give rows a `case_id`"
                    " and an `as_of` date or a `timestep`, or name the case's column with --case-column",
                    *(self._tasks.origin.name, name, tool),
                )


def _keep_from_agents(config: Config, file: Path, tasks: TaskSet) -> None:
    for name in {placement.agent for placement in tasks.placements}:
        for mount in config.agents[name].mounts:
            if file.resolve().is_relative_to((config.agent_folder / expanded(mount)).resolve()):
                raise InputError(f"{file}: agents.{name}.mounts would show it, with its answers, through {mount}")
