"""Nothing that an episode observes depends on later pages."""

import json
import random
import shutil

import pytest

from rollbook.engine.engine import open_engine
from tests.retrieval.git.repositories import MARKER, with_a_future
from tests.support.episodes import mcp_command, run_episode, tool_outputs
from tests.support.project import PAGES, write_case
from tests.support.scripted import call

WORDS = [
    "ferry",
    "harbour",
    "captain",
    "fog",
    "ticket",
    "crate",
    "invoice",
    "Vertrag",
    "Mietvertrag",
    "港口",
    "船长",
    "SN-17",
    "SN-18",
    "was",
    "in",
    "the",
]
TOOLS = ["search_case", "case_status", "read", "write", "bash"]
INSPECTION = [
    "ls -lRA; df /workspace; df -i . | awk '{print $3}'",
    "find . -type f | sort | xargs sha256sum",
    "git cat-file --batch-all-objects --batch | sha256sum; git log --all --raw; git for-each-ref; git reflog",
    "git status; git remote -v; git fsck --lost-found; git show HEAD~1; git checkout timestep-9; git fetch",
    "grep -r future . | wc -l; env | grep -v MCP_TOKEN | sort; cat /proc/1/cmdline",
]


def random_page(rng, words):
    return "\n\n".join(" ".join(rng.choices(words, k=rng.randint(3, 90))) for _ in range(rng.randint(1, 4)))


def write_corpus(root, pages, timesteps, stored_once):
    shutil.rmtree(root)
    if stored_once:
        write_case(root, "ferry", pages, [len(pages)])
        case = root / "train/cases/ferry"
        (case / f"timestep-{len(pages)}/pages").rename(case / "pages")
        (case / f"timestep-{len(pages)}").rmdir()
        (case / "case.yaml").write_text(f"timesteps: {timesteps}")
    else:
        write_case(root, "ferry", pages, timesteps)
    (root / "AGENTS.md").write_text("Cite pages.")


def probes(rng, now, later):
    queries = [" ".join(rng.sample(WORDS, rng.randint(1, 4))) for _ in range(8)] + ["future", "SN-19", later[0][:80]]
    next_page = f"md/page_{now + 1:04d}.md"
    return [
        *(call("search_case", query=query, k=rng.choice([1, 3, 1000])) for query in queries),
        call("search_case", query="ferry", timestep=now + 1),
        call("case_status"),
        *(call("read", path=path) for path in ("md/page_0001.md", next_page, "md", f"../timestep-{now + 1}/pages")),
        call("write", path=f"{next_page}/a", content="a"),
        *(call("bash", command=command) for command in INSPECTION[1:]),
        call("bash", command=mcp_command("search_case", query="future ferry", k=99, timestep=now + 1)),
        call("bash", command=mcp_command("search_case", query=None)),
        call("bash", command=mcp_command("case_status")),
    ]


@pytest.mark.parametrize(
    ("seed", "mode"),
    [*((seed, "lexical") for seed in range(4)), *(pytest.param(n, "hybrid", marks=pytest.mark.model) for n in (4, 7))],
)
async def test_an_episode_is_the_same_to_the_byte_whether_or_not_later_pages_exist(project, bubblewrap, seed, mode):
    rng, stored_once, from_git = random.Random(seed), seed & 1, seed & 2
    present = [random_page(rng, WORDS) for _ in range(rng.randint(2, 6))]
    swamping = [random_page(rng, [*rng.sample(WORDS, 2), "future", "SN-19"]) for _ in range(12)]
    later, now = [*swamping, present[0], "SN-17 " * 500], len(present)
    turns = [call("bash", command=INSPECTION[0]), *probes(rng, now, later)]
    episodes = []
    for pages in (present, present + later):
        write_corpus(project.folder / "corpus", pages, sorted({1, now, len(pages)}), stored_once)
        project.configure(
            home=f"home-{len(pages)}",
            search={"mode": mode},
            sampling={"max_tokens": 20_000},
            agents={"reader": {"tools": TOOLS, "mcp": True}},
            **({"git_host": f"host-{len(pages)}"} if from_git else {}),
        )
        if from_git:
            project.cli("corpus", "push")
        async with open_engine(project.config) as engine:
            # The last timestep goes first, to fill every cache with what must not be seen.
            warming = await tool_outputs(engine, "".join(turns[1:14]), timestep=len(pages))
            episodes.append(await run_episode(engine, "".join(turns), "done", case_id="ferry", timestep=now))
    (alone, alone_steps), (with_future, steps) = episodes
    outputs = [step.tool.output for step in steps if step.tool]
    assert outputs == [step.tool.output for step in alone_steps if step.tool]
    assert alone.traces[0].response_ids.tobytes() == with_future.traces[0].response_ids.tobytes()
    assert len(outputs) == len(turns) and "future" in "".join(warming) and "future" not in "".join(outputs[1:12])
    assert any(json.loads(output) for output in outputs[1:9]) and "max_visible_page" in outputs[-1]
    assert any(f"On branch timestep-{now}" in output for output in outputs) == bool(from_git)
    assert with_future.outcome.search.startswith(mode)


async def test_an_agent_that_lists_every_git_object_finds_no_later_one(project, shell, bubblewrap):
    with_a_future(project.folder / "host" / "ferry.git", PAGES[:2])
    project.configure(git_host="host", agents={"reader": {"tools": ["bash"]}})
    objects, files, posture = await shell(
        "git cat-file --batch-all-objects --batch; git log --all --reflog -p",
        "find .git -type f | xargs cat | tr -cd '[:print:]'",
        "git rev-parse --is-shallow-repository; git remote; git reflog; git tag; git status --short --branch",
    )
    assert PAGES[1] in objects and "truncated" not in objects + files
    assert MARKER not in objects + files and str(project.folder) not in files
    assert posture == "true\n## timestep-2\n"
