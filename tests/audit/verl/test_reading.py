import gzip
import math
import random
import tracemalloc

import pytest

from rollbook.audit import UnusableEvidence
from rollbook.audit.verl import check_log, read_config, read_metrics
from rollbook.audit.verl.lines import MAX_LINE
from tests.audit.verl.made_logs import BAR, CLIP, KL, TAG, WORKER, config, log_text, metrics, step_line, write

CONFIG, STEPS = config(), metrics()
TEXT = log_text(CONFIG, STEPS)
BARE = log_text(CONFIG, STEPS, tag="")
REPEATED = "\x1b[32m [repeated 7x across cluster] (Ray deduplicates logs by default. Set RAY_DEDUP_LOGS=0.)\x1b[0m"


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path / "run.log", content)


def before_each(text, start):
    return "".join(start + line for line in text.splitlines(keepends=True))


FORMS = {
    "as printed": TEXT,
    "no tags": BARE,
    "another node": TEXT.replace("pid=4617", "pid=4617, ip=10.1.2.3"),
    "an old task": TEXT.replace("TaskRunner", "main_task"),
    "no name": TEXT.replace("TaskRunner ", ""),
    "no colour": log_text(CONFIG, STEPS, tag="(TaskRunner pid=1) "),
    "copied colour": TEXT.replace("\x1b", ""),
    "syslog's colour": TEXT.replace("\x1b", "#033"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "cr crlf": TEXT.replace("\n", "\r\r\n"),
    "bom": "\ufeff" + BARE,
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "gzip": gzip.compress(TEXT.encode()),
    "zeros": b"\0" * 5000 + TEXT.encode(),
    "stray bytes": before_each(TEXT, f"{WORKER}@@\n").encode().replace(b"@@", b"\xff\xc3"),
    "repeated": TEXT.replace("\n", REPEATED + "\n"),
    "a bar in front": before_each(TEXT, TAG + BAR),
    "a bar and a return": before_each(BARE, f"\r{BAR}\r"),
    "a bar between tag and step": TEXT.replace(f"{TAG}step", f"{TAG}\r{BAR}step"),
    "a bar behind": TEXT.replace("\n", BAR + "\n"),
    "other processes": before_each(TEXT, f"{WORKER}{{'a': {{'b': 1,\n{WORKER}  'c': 2,\nINFO done\n"),
    "its own warnings": before_each(TEXT, f"{TAG}x.py:1: UserWarning: it's (old\n{TAG}  warnings.warn(\n"),
    "foreign lines, no tags": before_each(BARE, "Config {\n  \"seed\": 1,\n}x\n{'score': 1}\n"),
    "a tag before the line feed": TEXT.replace(",\n", f",{WORKER}loaded\n\n"),
    "a break after a key": TEXT.replace("': ", f"': \n{TAG}"),
    "model output": TEXT
    + f"{TAG}step:1 - add:3 - result:5\n{TAG}[response] step:9 - {CLIP}:0.5\n{WORKER}step:10 - {CLIP}:0.5\n"
    + f"{TAG}step:2 - {CLIP}:0.5\n{WORKER}it said {TAG}step:11 - {CLIP}:0.5\n{TAG}step:3 - first, add\n",
    **{
        f"{stamp!r} {kind}": before_each(text, stamp)
        for kind, text in (("with tags", TEXT), ("without", BARE))
        for stamp in (
            "2026-01-02T03:04:05.123456789Z ",
            "[2026-01-02 03:04:05,678] ",
            "Jan 02 03:04:05 ",
            " 0: ",
            "trainer-1  | ",
            "[pod/head-0/ray] 2026-01-02T03:04:05+01:00 ",
            "2026-01-02T03:04:05.1Z stdout F ",
        )
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_however_it_was_saved(saved, form):
    path = saved(FORMS[form])
    assert read_metrics(path) == STEPS
    assert read_config(str(path)) == CONFIG
    report = check_log(path)
    assert report.tags == ["Idle Clip"] and not report.by_level("warn") and not report.no_evidence


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("np.float64(1e-06)", 1e-6),
        ("np.int64(-3)", -3),
        ("tensor(0.5000, device='cuda:0', grad_fn=<MeanBackward0>)", 0.5),
        ("tensor([2.])", 2),
        ("np.float32(-inf)", -math.inf),
        ("nan", math.nan),
        ("-0.000", 0),
        ("True", 1),
        ("np.False_", 0),
    ],
)
def test_values(saved, written, value):
    found = read_metrics(saved(f"step:1 - a/first:{written} - a/text:None - a/last:{written}\n"))
    assert found == {1: pytest.approx({"a/first": value, "a/last": value}, nan_ok=True)}


def test_keys_may_hold_what_a_data_source_is_called(saved):
    values = {"val-core/hf:gsm8k/acc/mean@1": 0.5, "val/AIME - 2024/acc": 0.25, "critic/lr(1e-4)": 0.1, "epoch": 2}
    assert read_metrics(saved(step_line(0, values) + "\n")) == {0: values}


def test_a_step_may_be_printed_twice_with_other_keys(saved):
    halves = "".join(f"{TAG}step:{n} - {CLIP}:0.0\n{TAG}step:{n} - {KL}:0.5\n" for n in (1, 2, 3, 4))
    path = saved(f"{TAG}step:0 - val/acc:0.5\n{halves}")
    assert read_metrics(path) == {0: {"val/acc": 0.5}} | {n: {CLIP: 0, KL: 0.5} for n in (1, 2, 3, 4)}


LONG = {"training/global_step": 7, CLIP: 1.25e-05, "timing_s/step": 3.5, KL: -0.125, "perf/throughput": 98.75}


@pytest.mark.parametrize("again", [TAG, ""])
@pytest.mark.parametrize("show", [repr, "np.float64({})".format])
def test_a_step_may_be_wrapped_anywhere(saved, again, show):
    line = step_line(7, LONG, show)
    for place in range(len("step:7"), len(line)):
        assert read_metrics(saved(f"{TAG}{line[:place]}\n{again}{line[place:]}\n")) == {7: LONG}, line[:place]


def test_a_step_may_be_wrapped_many_times_and_around_other_lines(saved):
    line = step_line(7, LONG)
    for width in range(24, 60):
        folded = "".join(line[start : start + width] + "\n" for start in range(0, len(line), width))
        assert read_metrics(saved(folded)) == {7: LONG}, folded
    assert read_metrics(saved(TAG + line.replace("1.25", f"1.2\n{WORKER}12\n{TAG}{BAR}\n{TAG}5") + "\n")) == {7: LONG}


@pytest.mark.parametrize("after", ["", "\n", f"{WORKER}hello\n"])
@pytest.mark.parametrize("show", [repr, "{:.3f}".format, "np.float64({})".format])
def test_a_cut_number_is_never_read(saved, show, after):
    steps = metrics(range(1, 5), clip=0.125, lag=0.125)
    text = log_text(None, steps, show=show)
    start = text.index("step:4") + len("step:4 - actor/entropy:")
    for place in range(start, text.rindex("perf") if after == "\n" else len(text) - 1):
        path = saved(text[:place] + after)
        found = read_metrics(path)
        assert found.pop(4, {}).items() <= steps[4].items() and found == {n: steps[n] for n in (1, 2, 3)}, text[:place]
        if text[:place].endswith(("0.1", "1234.", "rollout_")):
            assert "cut mid-line" in check_log(path).by_level("warn")[0].title


def test_steps_of_another_process_are_not_passed_over_in_silence(saved):
    theirs = log_text(None, metrics(range(9, 12)), tag=WORKER)
    report = check_log(saved(log_text(CONFIG, metrics(lag=0.0)) + theirs))
    [warning] = report.by_level("warn")
    assert "step 9, 10" in warning.title and report.no_evidence
    with pytest.raises(UnusableEvidence, match="only in step 9, 10"):
        check_log(saved(log_text(CONFIG, {0: {"val/score": 0.5}}) + theirs))
    alone = check_log(saved(log_text(CONFIG, {}) + theirs))
    assert alone.tags == ["Idle Clip"] and not alone.by_level("warn")


def test_a_missing_last_line_feed_is_no_warning(saved):
    report = check_log(saved(TEXT.rstrip()))
    assert not report.by_level("warn") and "has no line end" in str(report)


def test_a_cut_gzip_file_is_read_up_to_the_cut(saved):
    steps = metrics(range(1, 3000))
    packed = gzip.compress(log_text(CONFIG, steps).encode())
    path = saved(packed[: len(packed) // 2])
    assert 500 < len(found := read_metrics(path)) < 2999 and all(steps[n] == found[n] for n in found)
    assert "gzip file is cut short" in str(check_log(path))


def test_a_part_of_a_configuration_is_none(saved):
    text = log_text(CONFIG, {})
    for place in range(text.index("'actor':"), len(text) - 1, 37):
        assert read_config(saved(text[:place])) is None
    with pytest.raises(UnusableEvidence, match="cut off inside the configuration, which begins on line 1"):
        check_log(saved(text[:900]))
    damaged = saved(TEXT.replace("'ppo_epochs': 1,", "'ppo_epochs': 1 oops"))
    assert read_config(damaged) is None and "cut short or damaged" in str(check_log(damaged))


def test_nothing_in_a_configuration_is_run(saved, tmp_path):
    call = f"open('{tmp_path}/made', 'w')"
    found = read_config(saved(f"{{'actor_rollout_ref': {{'a': {call}, 'b': <Kind.X: 1>, 'c': (1, nan)[:0]}}}}\n"))
    assert found is None
    found = read_config(saved(f"{{'actor_rollout_ref': {{'a': {call}, 'b': <Kind.X: 1>, 'c': (1,)}}}}\n"))
    assert found == {"actor_rollout_ref": {"a": call, "b": "<Kind.X: 1>", "c": [1]}}
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("tag", [TAG, "(TaskRunner pid=5) ", ""])
@pytest.mark.parametrize("settings", [CONFIG, None])
def test_a_resumed_run_replaces_what_followed_its_checkpoint(saved, settings, tag):
    again = {4: {"val/acc": 0.5}} | metrics([5, 6], lag=0.001)
    path = saved(TEXT[:-20] + "\n" * (not tag) + log_text(settings, again, tag))
    assert read_metrics(path) == metrics([1, 2, 3]) | again | {4: STEPS[4] | again[4]}
    assert "resumes at step 5" in str(check_log(path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"hello\n", "add console to trainer.logger, and set actor_rollout_ref.rollout.calculate_log_probs=True"),
        (bytes(range(256)), "no usable metrics"),
        (log_text(CONFIG, {}), "stopped before its first update"),
        (log_text(CONFIG, {0: {"val/acc": 0.5}}), "none of its 1 step has actor/pg_clipfrac"),
        (f"step:1 - {CLIP}:0.1", "cut off inside its first step"),
        (b"PK\x03\x04....", "is packed"),
        (b"\x1f\x8b" + b"x" * 30, "damaged gzip"),
    ],
)
def test_a_log_without_usable_metrics_is_an_error(saved, content, cause):
    with pytest.raises(UnusableEvidence, match=rf"run\.log: .*{cause}"):
        check_log(saved(content))


def test_memory_does_not_grow_with_what_is_passed_over(saved):
    path = saved(log_text(CONFIG, {}) + "x" * 20 * MAX_LINE + "\n" + log_text(None, STEPS))
    tracemalloc.start()
    try:
        assert check_log(path).stats["steps"] == 8
        assert tracemalloc.get_traced_memory()[1] < 8 * MAX_LINE
    finally:
        tracemalloc.stop()


def spoilt(generator):
    data = bytearray(generator.choice([TEXT, BARE, TEXT + TEXT.replace("4617", "5")]).encode())
    scraps = [*(bytes([byte]) for byte in b"\n\r\0\xff{}[]()'\"\\:,-e. "), b" - ", b"step:", b"9" * 5000, b"nan"]
    scraps += [TAG.encode(), WORKER.encode(), BAR.encode(), b"\n{'trainer': {", b"[" * 300, b"\\N{", b"np.float64("]
    for _ in range(generator.randint(1, 8)):
        place, other = generator.randrange(len(data)), generator.randrange(len(data))
        size = generator.choice([0, 0, 1, 5, 90])
        data[place : place + size] = generator.choice([*scraps, b"", data[other : other + 200]])
    return bytes(data)


def test_no_damage_gives_anything_but_a_report_or_a_cause(saved):
    generator, reports = random.Random(0), 0
    for _ in range(300):
        try:
            reports += bool(check_log(saved(spoilt(generator))).to_json())
        except UnusableEvidence as error:
            assert "run.log" in str(error)
    assert reports > 250
