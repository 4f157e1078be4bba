"""The page at its limits: its size, and values that binning or scaling could lose."""

import re

import numpy as np
import pytest

from rollbook.audit.findings import Report
from rollbook.audit.page.curves import over_updates
from rollbook.audit.page.differences import differences_of
from rollbook.audit.page.document import MOST_RUNS, page
from rollbook.audit.page.lines import lines_of
from rollbook.audit.page.reuse import reuse_of
from rollbook.audit.page.transcripts import Material
from rollbook.audit.runs import Audit, Run, Updates
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.events import Step, ToolCall
from tests.support import events
from tests.support.pages import having, rows_of, section, text_of, tree_of, words_of

MEASURES = ("reward", "sampled_tokens", "staleness", "age", "clip_fraction", "sampler_kl")
WORST = '"' * 3000  # five bytes each, once escaped


def updates(count, values=None, first_use=None):
    numbers = np.arange(count)
    return Updates(
        update=numbers,
        batch=numbers,
        first_use=numbers if first_use is None else first_use,
        **dict.fromkeys(MEASURES, np.ones(count) if values is None else values),
        diverged=np.zeros(count, bool),
        metrics={},
        broken_metrics=set(),
        replayed=0,
        counting_on=[],
    )


def line_of(its_updates):
    return lines_of([Run("run", {}, {"trainer": its_updates})], {})[0]


def step(outcome, run, number, tool, seconds=1.0, attempt=1):
    call = ToolCall(name=tool, arguments_json="{}", output="", failed=False)
    place = {"run": run, "episode_id": outcome.episode_id, "attempt": attempt, "step": number}
    return Step(**place, seconds=seconds, model=None, tool=call)


async def ledger_of(folder, written):
    async with open_log(Config(home=folder)) as log:
        await log.append([Entry.of(event, 0) for event in written])
        await catch_up(log, folder / "ledger")
    return Ledger(folder / "ledger")


@pytest.mark.slow
async def test_the_page_stays_under_10_mb_with_too_much_of_everything_and_says_so(tmp_path):
    chance, count = np.random.default_rng(0), 100_000
    noise = np.where(chance.random(count) < 0.01, np.inf, chance.normal(size=count))
    scattered = np.where(np.arange(count) % 2000 == 7, 0, np.arange(count) - (np.arange(count) % 2000 == 1007))
    trainers = dict.fromkeys([WORST, f"{WORST}2"], updates(count, noise, scattered))
    names = [f"{WORST[:190]}{number}" for number in range(MOST_RUNS + 5)]
    runs = [
        Run(name, {f"{WORST}{key}": f"{number // 8}{WORST}" for key in range(90)}, trainers, first_tasks=[name])
        for number, name in enumerate(names)
    ]
    report, written = Report(), []
    for number in range(600):
        report.add((1, 7)[number % 2], ("fail", "warn", "info")[number % 3], WORST, WORST, WORST)
        report.lacks(1, WORST)
    for run in names:
        for task in range(6):
            findings = [f"{number}{run[-2:]}{WORST[:300]}:a:{WORST[:300]}" for number in range(7 * (task == 5))]
            texts = dict.fromkeys(["task_id", "agent", "split", "error", "end_reason"], WORST[:700])
            written.append(events.verdict(task, 0, findings, run, reward=task, seconds=99, **texts))
        written += [step(written[-1].outcome, run, number, f"{WORST[:99]}{number}") for number in range(40)]
    length = 128_000
    arrays = {
        "response_ids": np.zeros(length),
        "loss_mask": np.arange(length) % 2,
        "response_logprobs": -np.ones(length),
    }
    material = Material([events.trace(**arrays)] * 9, lambda ids: WORST[:9] * len(ids), [(WORST, WORST)] * 99, WORST)

    audit = Audit(report, runs, {name: f"{WORST}{number % 9}" for number, name in enumerate(names)})
    html = page(audit, await ledger_of(tmp_path, written), lambda rows: [material] * len(rows), uses=2)
    episodes = re.findall(r'<details class="episode".*?\n</details>', html, re.DOTALL)
    assert len(html.encode()) < 10_000_000 and len(html.encode()) - len("".join(episodes).encode()) < 7_000_000
    assert len(episodes) == 120 and all('title="-1"' in each for each in episodes)
    for admission in (
        *("250 more are left out", "5 further runs", "60 further trainer groups", "Binned: a point", "Binned by 1,000"),
        *("10 differing settings", "1 further value", "rarer codes left out", "Other tools", "Sampled: 120 of 360"),
        *("240 are left out for size", " traces left out", " messages left out", "tokens left out", "… cut"),
    ):
        assert admission in html


def heights(group):
    return [float(y) for path in group.iter("path") for y in re.findall(r"[ML] \S+ (\S+)", path.get("d"))]


def test_one_spike_and_one_repeat_among_100_000_updates_still_show():
    values, first_use = np.ones(100_000), np.arange(100_000)
    values[54_321], first_use[77_777] = 1000, 77_776
    line = line_of(updates(100_000, values, first_use))
    for chart in over_updates([line]):
        svg = tree_of(chart.svg)
        [band], top = having(svg, "band"), next(text for text in svg.iter("text") if text_of(text) == "1000")
        shift = sum(float(use.get("y")) for use in band.iter("use"))
        assert min(heights(band)) + shift == pytest.approx(float(top.get("y")), abs=5)
    reuse = reuse_of(line, 1, 0)
    assert (reuse.unplanned, reuse.longest) == (1, (77_776, 77_777, 2)) and having(tree_of(reuse.svg), "reused")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [[0], [5], [-1, -2], [0, 1e-4, 9], [-1e-3, 1e-5, 3], [5e-324, 1e-320], [1e99, -1e99], [np.nan, 1, np.nan]],
)
def test_any_finite_values_are_drawn(values):
    for chart in over_updates([line_of(updates(len(values), np.array(values, float)))]):
        [line] = having(tree_of(chart.svg), "line")
        places = [float(point.get("y")) for point in line.iter("use")]
        assert len(places) == np.isfinite(values).sum() and all(0 < place < 170 for place in places)


@pytest.mark.parametrize("values", [[np.inf], [1, -np.inf, 2], [1, 1.7e308]])
def test_a_value_that_cannot_be_drawn_is_marked(values):
    for chart in over_updates([line_of(updates(len(values), np.array(values, float)))]):
        assert chart.has_off_scale and len(having(tree_of(chart.svg), "off-scale")) == 1


def test_long_settings_are_shown_where_they_differ():
    settings = [{"prompt": "x" * 500 + end, "lr": lr, "n": n} for end, lr, n in (("a", 1, 1), ("b", 1.0, "1"))]
    found = differences_of([Run("one", settings[0] | {"extra": None}, {}), Run("two", settings[1], {})])
    assert {each.key: [value for value, _ in each.values] for each in found.settings} == {
        "extra": ["null", None],
        "n": ["1", '"1"'],
        "prompt": [f'…{"x" * 30}a"', f'…{"x" * 30}b"'],
    }


async def test_repeats_abandoned_attempts_and_superseded_verdicts_do_not_count(tmp_path):
    first = events.verdict(findings=["G1:old"], attempt=2, seconds=10)
    calls = [step(first.outcome, "run", 0, "read", 50), *[step(first.outcome, "run", 0, "read", 3, attempt=2)] * 2]
    ledger = await ledger_of(tmp_path, [*calls, first, first, first.model_copy(update={"findings": [], "revision": 1})])
    shown = tree_of(page(Audit(Report(), [Run("run", {}, {})], {}), ledger, lambda rows: [Material()] * len(rows)))
    assert [row[:4] for row in rows_of(section(shown, "time"))[1:]] == [
        ["Tool read", "30.0%", "3", "1"],
        ["The rest", "70.0%", "7", ""],
    ]
    assert "G1:old" not in words_of(shown) and "Sampled: 1 of 1 episode." in words_of(shown)


@pytest.mark.parametrize("value", [1.7e308, -1.7e308, np.inf, np.nan])
async def test_extreme_rewards_and_times_do_not_break_the_page(tmp_path, value):
    written = [events.verdict(task, sample, reward=value, seconds=value) for task in (0, 1) for sample in (0, 1)]
    ledger = await ledger_of(tmp_path, written)
    shown = tree_of(page(Audit(Report(), [Run("run", {}, {})], {}), ledger, lambda rows: [Material()] * len(rows)))
    assert having(shown, "episode") and having(shown, "line")
