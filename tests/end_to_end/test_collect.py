import asyncio

import pytest

import rollbook
from tests.support.project import wait_until
from tests.support.training import mark_of, rows, task_of


def ids(groups):
    return [[episode.episode_id for episode in group] for group in groups]


def test_the_same_eval_rows_come_back_fresh_from_the_current_weights_during_training(either, model, gym):
    held_out = [{**row, "split": "eval"} for row in rows(3, first=10)]
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(2), run="run", max_staleness=0)
        evals = [book.collect(held_out, run="eval", policy="run", samples=2, timeout=90) for _ in range(2)]
        for batch in book.subscribe("run", timeout=90):
            gym.publish(book, batch.index + 1)
            evals.append(book.collect(held_out, run="eval", policy="run", samples=2, timeout=90))
    for groups, version in zip(evals, [0, 0, 1, 2], strict=True):
        places = [
            [(each.task_id, each.sample, mark_of(each), each.policy_version) for each in group] for group in groups
        ]
        assert places == [[(f"t{n}", sample, version, version) for sample in (0, 1)] for n in (10, 11, 12)]
    assert len({request["seed"] for request, _ in model.exchanges}) == len(model.exchanges) == 4 * 6 + 2
    by_call = "SELECT list(version ORDER BY epoch) FROM (SELECT epoch, max(policy_version) AS version FROM episodes"
    assert either.value(f"{by_call} WHERE run = 'eval' GROUP BY epoch)") == [0, 0, 1, 2]


def test_a_key_gives_the_same_episodes_again_also_after_a_time_out_or_to_several_ranks(either, model, gym):
    async def ranks():
        async with rollbook.connect_async(either.file) as one, rollbook.connect_async(either.file) as two:
            calls = [book.collect(rows(2), key=key, timeout=90) for key in ("shared", None) for book in (one, two)]
            return [*map(ids, await asyncio.gather(*calls))]

    with rollbook.connect(either.file) as book:
        with pytest.raises(rollbook.WaitTimeout, match=r"0 of the 2 episodes .* No engine worker"):
            book.collect(rows(2), key=7, timeout=0)
        either.serve()
        first = book.collect(rows(2), key=7, timeout=90)
        shared, same, *own = asyncio.run(ranks())
        assert ids(book.collect(rows(2), key=7, timeout=0)) == ids(first)
        with pytest.raises(rollbook.InputError, match="key '7' with other rows"):
            book.collect(rows(2), key=7, samples=3)
    assert shared == same and len({str(each) for each in (ids(first), shared, *own)}) == 4
    assert len(model.exchanges) == 8 and either.sql("FROM dead_letters") == []
    assert either.value("SELECT key FROM collections WHERE epoch = 0") == "7"


def test_each_row_gets_its_episodes_in_order_with_the_failed_ones_marked(project, gym):
    gym.says = lambda task, sample: {"a": "error", "b": "garbage"}.get(task, 1)
    asked = [
        {"text": f"#{name}#", "samples": size, "agent": "theirs"}
        for name, size in zip("cacb", (2, 1, 1, 1), strict=True)
    ]
    project.serve()
    with rollbook.connect(project.file) as book:
        groups = book.collect(asked, agent_map={"theirs": "reader"}, prompt_column="text", timeout=90)
    assert [[(each.accepted, each.end_reason) for each in group] for group in groups] == [
        [(True, "answered")] * 2,
        [(False, "model_error")],
        [(True, "answered")],
        [(False, "answered")],
    ]
    assert groups[1][0].reward is None and groups[3][0].findings[0].startswith("LP3")


def test_collected_episodes_pass_the_trainers_own_gates(project, gym):
    project.serve()
    (project.folder / "my_picky_gate.py").write_text("def gate(episode):\n    return 'MINE:no'\n")
    project.configure(gates={"custom": ["my_picky_gate:gate"]})
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.CheckFailed, match="MINE:no"):
        book.collect(rows(1), timeout=90)


def test_mass_failure_reaches_the_collector(project, gym):
    project.configure(concurrency=2)
    gym.says = lambda task, sample: "error"
    project.serve()
    with rollbook.connect(project.file) as book:
        for key in ("first", "second"):
            with pytest.raises(rollbook.RunHalted, match="out of order"):
                book.collect(rows(60), key=key, timeout=90)
        wait_until(lambda: project.value("SELECT count(*) FROM stored.verdicts") >= 16)
        gym.says = lambda task, sample: 1
        book.resume("eval")
        assert book.collect(rows(60), key="first", timeout=90)[-1][0].reward == 1
        gym.says = lambda task, sample: "error"
        assert len(book.collect(rows(30), run="heedless", max_failure_rate=1, timeout=90)) == 30
    assert project.value("SELECT count(*) FROM collections WHERE run = 'eval'") == 1


def test_a_run_that_is_collected_into_holds_the_model_server_only_during_a_call(project, model, gym):
    model.holds = lambda request: task_of(request) == "t1"
    project.serve()
    with rollbook.connect(project.file) as book:
        gym.publish(book, 1, "first")
        book.collect(rows(1), policy="first", timeout=90)
        with pytest.raises(rollbook.WaitTimeout):
            book.collect(rows(2), key="slow", timeout=0)
        with pytest.raises(rollbook.PublishFailed, match="its run 'eval' is not finished"):
            gym.publish(book, 2, "second")
        model.released.set()
        book.collect(rows(2), key="slow", timeout=90)
        gym.publish(book, 2, "second")
        assert mark_of(book.collect(rows(1), run="other", policy="second", timeout=90)[0][0]) == 2
        assert mark_of(book.collect(rows(1), timeout=90)[0][0]) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda book: book.collect(rows(1), run="submitted"), "was not opened by `collect`"),
        (lambda book: book.submit(rows(1), run="eval"), "gets its tasks from `collect`"),
        (lambda book: book.collect(rows(1), policy="other"), "policy was 'eval', is now 'other'"),
        (lambda book: (book.seal("eval"), book.collect(rows(1))), "is sealed"),
        (lambda book: book.collect([*rows(1), {"agent": "reader"}]), "row 2"),
        (lambda book: book.collect([{**rows(1)[0], "epoch": 2}]), "numbers its calls itself"),
        (lambda book: book.collect([]), "no tasks"),
        (lambda book: book.collect(rows(1), key=1.5), "key"),
        (lambda book: book.collect(rows(1), timeout=-1), "timeout"),
    ],
)
def test_a_call_that_cannot_be_served_publishes_nothing(project, call, cause):
    with rollbook.connect(project.file) as book:
        book.submit(rows(1), run="submitted")
        with pytest.raises(rollbook.WaitTimeout):
            book.collect(rows(1), timeout=0)
        with pytest.raises(rollbook.InputError, match=cause):
            call(book)
    assert project.value("SELECT count(*) FROM stored.tasks") == 2
