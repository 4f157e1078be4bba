"""The evaluation example, with the commands that it and the manual give."""

import re
import shlex

import pytest

from rollbook.cli.main import main
from tests.support.examples import EXAMPLES, use_example
from tests.support.pages import rows_of, section, tree_of, words_of
from tests.support.scripted import follow_script, refusal, script
from tests.support.tiny_tokenizer import decode, encode


def test_the_example_tells_its_agents_apart_and_counts_failures_apart(project, model):
    def respond(request):
        """The tutor is always right, but its model fails on one sum. The other is right about easy sums only."""
        prompt = decode(request["prompt"])
        left, right = map(int, re.search(r"(\d+) \+ (\d+)", prompt).groups())
        if "tutor" in prompt and left == 59:
            return refusal(400, "out of order")
        said = str(left + right) if "tutor" in prompt or left < 10 else "many"
        return follow_script(request | {"prompt": encode(script(said))})

    model.respond = respond
    project.cli("run", use_example(project, "evaluation"), "--run", "evaluation")
    columns = "agent, pass_at_k, pass_hat_k, tasks, tasks_left_out, graded, failed"
    found = project.sql(f"SELECT {columns} FROM evaluation_by_agent WHERE k = 4")
    assert [[*row.values()] for row in found] == [["terse", 0.5, 0.5, 6, 0, 24, 0], ["tutor", 1, 1, 5, 1, 20, 4]]

    _, by_level = re.findall(r"rollbook sql (.*)", (EXAMPLES / "evaluation" / "rollbook.yaml").read_text())
    rates = {row["slice"]: row["pass_at_k"] for row in project.sql(*shlex.split(by_level))}
    assert rates == {"easy": 1, "hard": pytest.approx(0.4)}
    manual = (EXAMPLES.parent / "docs/how-to/query.md").read_text().partition("## Evaluate")[2]
    queries = re.findall(r"```sql\n(.*?)```", manual.replace("grpo-43", "evaluation"), re.DOTALL)
    assert queries and all(map(project.sql, queries))
    assert project.sql("SELECT slice.agent, slice.epoch FROM evaluate(slice := {'agent': agent, 'epoch': epoch})")

    def reported(*options):
        project.cli("report", "evaluation", "-o", path := project.folder / "report.html", *options)
        return section(tree_of(path.read_text()), "evaluation")

    tutor = rows_of(reported().find(".//table[@data-by='agent']"))[-2]
    assert tutor[:6] == ["tutor", "1", "1.000 0.511 to 1.000", "1.000 0.511 to 1.000", "5", "1"]
    assert tutor[7:] == ["20", "4", "0", "0"]
    lenient = reported("--pass-reward", "0", "-k", "3", "-k", "9")
    _, one, three, nine = rows_of(lenient.find(".//table[@data-by='run']"))
    assert "at least 0," in words_of(lenient) and one[2].startswith("1.000") and three[0] == "3"
    assert nine == ["9", "none", "none", "0", "12"]


@pytest.mark.parametrize("option", [("--pass-reward", "nan"), ("--pass-reward", "x"), ("-k", "0"), ("-k", "1.5")])
def test_a_threshold_or_a_k_that_means_nothing_is_refused(capsys, option):
    assert main(["report", "run", *option]) == 2
    assert f"error: {option[0]} must be a " in capsys.readouterr().err
