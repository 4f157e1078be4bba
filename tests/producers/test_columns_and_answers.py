"""Headers of no known name, and answers that do not suit the reward."""

import pytest

from rollbook.producers.checking import read_tasks
from rollbook.schemas.errors import InputError
from rollbook.schemas.rows.shapes import BANK_COLUMNS
from tests.support.events import row_from_task
from tests.support.sheets import workbook_of

BANK = "Question ID,Question Text,Correct Answer\n1,Who?,Marta\n"


def read(project, content, reward="contains", **options):
    project.configure(agents={"reader": {"reward": reward}})
    path = project.folder / "tasks"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [row_from_task(task) for task in read_tasks(project.config, path, "run", **options)]


@pytest.mark.parametrize(
    "content",
    [
        BANK,
        "Question bank, v3\n\n" + BANK.replace(",", ";"),
        "Question bank, v3\n" + BANK,
        workbook_of(Notes=[["Question bank"], ["By Priya"]], Bank=[line.split(",") for line in BANK.splitlines()]),
    ],
    ids=["plain", "semicolons", "titled", "workbook"],
)
def test_the_only_headers_with_the_words_are_taken_as_if_they_were_named(project, caplog, content):
    [row] = read(project, content)
    assert (row["prompt"], row["answer"]) == ("Who?", "Marta")
    assert "took the prompt from the column 'question_text', and the answer from 'correct_answer'" in caplog.text
    assert [row] == read(project, BANK, prompt_column="Question Text", answer_column="Correct Answer")


def test_an_answer_column_that_is_known_or_named_goes_first(project):
    content = "Prompt Text,Answer,Old Answer\nWho?,Marta,Oscar\n"
    assert read(project, content)[0]["answer"] == "Marta"
    assert read(project, content, answer_column="Old Answer")[0]["answer"] == "Oscar"


@pytest.mark.parametrize(
    "content",
    [
        "Question A,Question B\nWho?,Why?\n",
        "Question ID,Text\n1,Who?\n",
        "System Prompt,Text\nBe brief,Who?\n",
        "Any question?,None\nWho?,Marta\n",
        "Ask,Kind\nWho?,open question\nWhy?,open\n",
        f"{','.join(BANK_COLUMNS)}\nferry,1,a,train,free,Who?,x\n",
    ],
)
def test_a_doubtful_header_is_not_taken(project, content):
    with pytest.raises(InputError, match="found no column 'prompt'"):
        read(project, content)


@pytest.mark.parametrize(("header", "options"), [("Question", {}), ("Ask", {"prompt_column": "Ask"})])
def test_beside_a_known_prompt_a_likely_answer_is_only_suggested(project, caplog, header, options):
    [row] = read(project, f"{header},Correct Answer\nWho?,Marta\n", **options)
    assert "answer" not in row and row["metadata"] == {"correct_answer": "Marta"}
    assert "`contains`, grades nothing. Try --answer-column correct_answer" in caplog.text


@pytest.mark.parametrize(
    ("reward", "answer", "warning"),
    [
        ("contains", '"Yes"', "such as 'Yes'"),
        (["math", "contains"], '["Marta", 42.0]', "such as '42'"),
        ("contains", '"Marta"', None),
        ("exact", '"No"', None),
        ({"kind": "contains", "extract": "Yes|No"}, '"No"', None),
        ("math", "null", "name it with --answer-column"),
        ({"kind": "regex", "pattern": "a"}, "null", None),
        (None, "null", None),
    ],
)
def test_answers_that_do_not_suit_the_reward_draw_one_warning(project, caplog, reward, answer, warning):
    read(project, f'{{"prompt": "a"}}\n{{"prompt": "b", "answer": {answer}}}\n' * 2, reward)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_rows_that_a_trainer_hands_over_draw_none(project, caplog):
    project.configure(agents={"reader": {}})
    for row in ({"prompt": "a"}, {"prompt": "a", "answer": "No"}):
        read_tasks(project.config, [row], "run", agent="reader")
    assert not caplog.messages
