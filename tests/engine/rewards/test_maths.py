import asyncio

import psutil
import pytest

from rollbook.engine.rewards import GradingFailed, maths
from tests.support.project import wait_until

TOWER = r"\boxed{9^{9^{9^{9}}}}"


def helpers(of=None):
    return [child for child in psutil.Process(of).children() if str(maths._PROGRAM) in child.cmdline()]


@pytest.mark.parametrize(
    ("reply", "answer", "score"),
    [
        (r"So it is $\boxed{\frac{1}{2}}$.", 0.5, 1),
        ("The answer is 0.5.", r"\frac12", 1),
        (r"First 3, then \boxed{4}, for 5 reasons.", 4, 1),
        (r"First 3, then \boxed{4}, for 5 reasons.", 5, 0),
        ("It is 42", "4", 0),
        ("So 4", "4", 1),
        ("**4**", "4", 1),
        ("It costs $1,000.", "1 000", 1),
        (r"\boxed{(x+1)^2}", "x^2 + 2x + 1", 1),
        ("x^2+1", "$1 + x^2$", 1),
        ("2x", 2, 0),
        ("2", "2x", 0),
        (r"\boxed{\{2, 1\}}", r"\{1, 2\}", 1),
        (r"\boxed{2\sqrt{2}}", "sqrt(8)", 1),
        (r"\boxed{\frac{\pi}{2}}", "pi/2", 1),
        ("1024", "2**10", 1),
        ("1.5", "1 1/2", 1),
        ("0.00002", 2e-05, 1),
        ("100000000000000000000", 1e20, 1),
        ("She has 72 clips.", "48 / 2 = 24\n#### 72", 1),
        (r"\boxed{\text{even}}", r"\text{even}", 1),
        ("-3", [3, -3], 1),
        ("0", 0, 1),
        ("", 0, 0),
        ("I do not know.", 1, 0),
        ("\\boxed{\\frac{ \ud800\0", 1, 0),
        ("1", None, None),
    ],
)
async def test_scores(reply, answer, score):
    assert await maths.equivalent(reply, answer) == score


@pytest.mark.parametrize("answer", ["???", r"\frac{", "no idea at all", ["1", "Paris"], {"a": 1}, True])
async def test_an_answer_that_cannot_be_read_is_a_grader_error(grade, answer):
    with pytest.raises(GradingFailed, match="math cannot read the task's answer"):
        await grade("math", "1", answer)


async def test_an_explosive_reply_scores_0_and_the_next_is_graded(monkeypatch):
    monkeypatch.setattr(maths, "CPU_SECONDS", 1.0)
    scores = await asyncio.gather(*(maths.equivalent(reply, 4) for reply in (TOWER, "9**9**9**9", "2 + 2", "5")))
    assert scores == [0, 0, 1, 0]


async def test_a_helper_that_is_killed_gives_no_zero_and_is_replaced(grade, monkeypatch):
    monkeypatch.setattr(maths, "CPU_SECONDS", 200.0)
    await maths.equivalent("1", 1)
    for helper in helpers():  # while idle
        helper.kill()
        wait_until(lambda helper=helper: helper.status() == psutil.STATUS_ZOMBIE)
    assert await maths.equivalent("1", 1) == 1
    [helper] = helpers()
    idle = helper.cpu_times().user
    grading = asyncio.create_task(grade("math", TOWER, 4))
    await asyncio.to_thread(wait_until, lambda: helper.cpu_times().user > idle + 0.2)
    helper.kill()
    with pytest.raises(GradingFailed, match="lost its helper process"):
        await grading


def test_a_busy_helper_ends_with_its_worker(project):
    program = f"""
import asyncio
from rollbook.engine.rewards import maths
maths.CPU_SECONDS = 200.0
asyncio.run(maths.equivalent("1", 1))
print(flush=True)
asyncio.run(maths.equivalent({TOWER!r}, 4))
"""
    worker = project.python("-c", program)
    worker.stdout.readline()
    [helper] = helpers(worker.pid)
    idle = helper.cpu_times().user
    wait_until(lambda: helper.cpu_times().user > idle + 0.2)
    worker.kill()

    def has_ended():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended, 20)
