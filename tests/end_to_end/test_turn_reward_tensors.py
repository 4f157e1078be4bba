"""An environment's rewards on the trainer's side, where only some episodes have any."""

import pyarrow.parquet as pq

import rollbook
from tests.support.scripted import script

COUNTING = """
class Counting:
    def reset(self):
        self.turns = 0
        return "Go."

    def step(self, action):
        self.turns += 1
        return "Again.", float(self.turns), self.turns == 2
"""


def test_a_rank_without_episodes_has_the_turn_rewards_of_a_function_too(project):
    (project.folder / "by_turn.py").write_text("def ones(submission): return [1] * len(submission.turns)")
    project.configure(agents={"reader": {"reward": {"kind": "by_turn:ones", "per": "turn"}}, "plain": {}})
    project.cli("run", project.tasks([{"agent": "plain", "prompt": "?"}]), "--run", "run")
    with rollbook.connect(project.file) as book:
        for rank in (0, 1):
            assert "turn_rewards" in next(book.subscribe("run", groups_per_batch=1, rank=rank, world_size=2)).to_numpy()


def test_every_batch_and_rank_of_a_run_with_an_environment_has_turn_rewards(project):
    (project.folder / "counting_env.py").write_text(COUNTING)
    project.configure(agents={"reader": {"tools": []}, "player": {"env": "counting_env:Counting"}})
    rows = [{"agent": agent, "prompt": script("a", "bb")} for agent in ("reader", "player", "reader")]
    project.cli("run", project.tasks(rows), "--run", "run")
    with rollbook.connect(project.file) as book:
        batches = list(book.subscribe("run", groups_per_batch=1, order="task"))
        idle = next(book.subscribe("run", groups_per_batch=1, order="task", rank=1, world_size=2))
    rewards = [batch.to_numpy()["turn_rewards"] for batch in (*batches, idle)]
    assert [each[each != 0].tolist() for each in rewards] == [[], [1, 2], [], []]
    assert rewards[1][0, -1] == 2 and not idle.episodes

    project.cli("export", "--run", "run", "-o", file := project.folder / "out.parquet")
    for exported in (project.exported("run"), pq.read_table(file).to_pylist()):
        assert [row["turn_rewards"] for row in exported] == [None, [1, 2], None]
    project.cli("export", "--run", "run", "--format", "polar", "-o", results := project.folder / "results.jsonl")
    project.cli("check", results)
