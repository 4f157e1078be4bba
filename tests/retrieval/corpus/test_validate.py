import json
import os

import pytest

from rollbook.cli.main import main
from tests.retrieval.corpus.corpora import FERRY, FREE, PAGES_ONCE, PER_TIMESTEP, SKILL, link, pages_in, write
from tests.support.needs import shared_data

T2, T3 = f"{FERRY}/timestep-2", f"{FERRY}/timestep-3"
PROMPTS = f"{T2}/prompts.yaml"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))

# A path, what it is given, and the words of its one fault.
IN_TIMESTEP_FOLDERS = [
    (f"{T3}/pages/page_0002.md", None, "is missing"),
    (f"{T2}/pages/page_0003.md", "early", "is a later page than timestep 2"),
    (f"{FERRY}/timestep-1/pages/page_0001.md", "edited", f"differs from {T2}/pages/page_0001.md"),
    (f"{T2}/pages/page_7.md", "x", "should be named page_0007.md"),
    (f"{T2}/pages/Page_00002.MD", "x", "should be named page_0002.md"),
    (f"{T2}/pages/page_0000.md", "x", "pages count from 1"),
    (f"{T2}/pages/page_0001.md~", "x", "editor's backup"),
    (f"{T2}/pages/.page_0001.md.swp", "x", "editor's backup"),
    (f"{T2}/pages/scan.pdf", "x", "stray file"),
    (f"{T2}/prompts.yml", "x", "did you mean 'prompts.yaml'"),
    (f"{T3}/pages/page_0003.md", b"fine\n\xe4", "line 2: not UTF-8"),
    (f"{T3}/pages/page_0003.md", "text".encode("utf-16-le"), "NUL"),
    (f"{T3}/pages/page_0003.md", os.mkfifo, "a pipe"),
    (f"{T3}/pages/page_0003.md", os.mkdir, "a folder"),
    (f"{T3}/pages/page_0003.md", link("gone.md"), "is a link to gone.md, which does not exist"),
    (f"{FERRY}/timestep_4", os.mkdir, "should be named timestep-4"),
    (f"{FERRY}/timestep-04", os.mkdir, "should be named timestep-4"),
    (f"{FERRY}/timestep-0", os.mkdir, "count from 1"),
    (f"{FERRY}/pages", os.mkdir, "mixes two layouts"),
    (f"{FERRY}/prompts.yaml", "", "mixes two layouts"),
    (f"{FERRY}/case.yaml", "timesteps: [1]", "mixes two layouts"),
    (f"{FERRY}/case.yaml", "title: x\nnote: y", "line 2: note: unknown key (did you mean 'notes'?)"),
    ("train/cases/empty", os.mkdir, "has no timestep"),
    ("train/cases/list.csv", "x", "stray file"),
    ("train/cases/moved", link("nowhere"), "does not exist"),
    ("train/notes.txt", "x", "stray file"),
    ("test", lambda path: (path / "cases").mkdir(parents=True), "third split"),
    ("cases", os.mkdir, "has no split"),
    ("eval", "a file", "Not a directory"),
    ("skills/sum/SKILL.md", " \n", "is empty"),
    ("skills/loose.md", "x", "stray file"),
    ("AGENTS.md", link(f"{T3}/pages/page_0003.md"), "later page"),
    ("corpus.yaml", "name: x\neval_case_ids: [a]", "line 2: eval_case_ids: is not read"),
    ("corpus.yaml", "forgejo:\n  base_url: http://me:secret@127.0.0.1", "line 2: forgejo.base_url: holds a user"),
    ("corpus.yaml", "name: a\nname: b", "line 2: not usable YAML: name is given twice"),
    ("corpus.yaml", "- a list", "should be keys with values"),
    ("corpus.yaml", "[" * 900 + "]" * 900, "not usable YAML"),
    ("corpus.yaml", "git: {date: soon}", "git.date: should be a time"),
    ("corpus.yaml", "- " * 100_000, "not usable YAML"),
    ("corpus.yaml", ALIASES, "aliases stand for"),
    ("corpus.yaml", "name: !!python/name:os.system", "not usable YAML"),
    ("corpus.yaml", "name: !!bool perhaps", "not usable YAML"),
    (PROMPTS, f"prompts:\n{SKILL.replace('sum', 'sun')}", "line 2: unknown skill 'sun'"),
    (PROMPTS, f"prompts:\n{SKILL}{SKILL}", "line 3: duplicate id"),
    (PROMPTS, f"prompts:\n{SKILL}\t- x", "line 3: not usable YAML"),
    (PROMPTS, "prompts:\n- {id: 'skill:sum', source: skill}", "name: a skill prompt needs one"),
    (PROMPTS, "prompts:\n- {id: sum, source: skill, name: sum}", "id: should be 'skill:sum'"),
    (PROMPTS, "prompts:\n- {id: who, source: free, text: x}", "id: should be 'free:'"),
    (PROMPTS, "prompts:\n- {id: 'free:a', source: free, text: x, name: sum}", "takes none"),
    (PROMPTS, f"prompts:\n{FREE % ', timesteps: [2]'}", "has no place here"),
]
WITH_PAGES_ONCE = [
    (f"{FERRY}/pages/page_0002.md", None, "is missing"),
    (f"{FERRY}/pages/page_0003.md", None, "is missing"),
    (f"{FERRY}/pages/page_0001.md", link("page_0003.md"), "is a link to a later page"),
    (f"{FERRY}/case.yaml", "timesteps: [1, 2, 3, 3]", "3 is given twice"),
    (f"{FERRY}/case.yaml", "timesteps:\n- 3\n- 0", "line 3: timesteps.1"),
    (f"{FERRY}/case.yaml", "timesteps: [", "not usable YAML"),
    (f"{FERRY}/prompts.yaml", f"prompts:\n{FREE % ', timesteps: [7]'}", "does not list 7"),
    (f"{FERRY}/prompts.yaml", f"prompts:\n{FREE % ''}{FREE % ', timesteps: [2]'}", "twice for timestep 2"),
]
CASES = [(PER_TIMESTEP, *row) for row in IN_TIMESTEP_FOLDERS] + [(PAGES_ONCE, *row) for row in WITH_PAGES_ONCE]


@pytest.mark.parametrize(("files", "path", "content", "words"), CASES, ids=[row[-1] for row in CASES])
def test_a_fault_is_named_once_with_its_path(cli, root, files, path, content, words):
    write(write(root, files), {path: content})
    [line] = cli("validate", root, status=1).out.splitlines()
    assert line.startswith((f"{path}:", f"{path}, line")) and words in line
    assert "secret" not in line


def test_every_fault_is_found_in_one_pass(cli, root):
    damage = {
        "corpus.yaml": "[",
        f"{T3}/pages/page_0002.md": None,
        f"{T3}/pages/page_0001.md": "edited",
        PROMPTS: f"prompts:\n  - nonsense\n{SKILL.replace('sum', 'nope')}",
        **pages_in("eval/cases/ferry/timestep-1", 2),
        **pages_in("eval/cases/Tug/timestep-1", 1),
        "train/cases/vast/timestep-999999999": os.mkdir,
    }
    report = json.loads(cli("validate", write(write(root, PER_TIMESTEP), damage), "--json", status=1).out)
    assert not report["ok"]
    assert [(fault["path"], fault["line"]) for fault in report["faults"]] == [
        ("corpus.yaml", 1),
        ("eval/cases/ferry", None),
        ("eval/cases/ferry/timestep-1/pages/page_0002.md", None),
        ("eval/cases/tug", None),
        (PROMPTS, 2),
        (PROMPTS, 3),
        (f"{T3}/pages/page_0001.md", None),
        (f"{T3}/pages/page_0002.md", None),
        ("train/cases/vast/timestep-999999999/pages/page_0001.md", None),
    ]
    assert "both train and eval" in report["faults"][1]["cause"]


def test_a_link_to_the_same_page_and_a_page_after_the_last_timestep_are_sound(cli, root):
    write(write(root, PER_TIMESTEP), {f"{T2}/pages/page_0001.md": link("../../timestep-3/pages/page_0001.md")})
    write(root, {**pages_in("train/cases/barge", 3), "train/cases/barge/case.yaml": "timesteps: [1]"})
    assert cli("validate", root).out == "No faults in 3 cases with 8 pages and 5 timesteps.\n"


def test_a_name_cannot_act_on_the_terminal(cli, root):
    write(root, {**PAGES_ONCE, "\x1b[2Jx": "", os.fsdecode(b"\xe4"): ""})
    assert "\\x1b[2Jx: is a stray file" in cli("validate", root, status=1).out


def test_the_starter_project_and_the_real_corpus_are_sound(cli):
    assert main(["init"]) == 0
    cli("validate")
    assert "4 cases with 75 pages and 12 timesteps" in cli("validate", shared_data("gsj/corpus")).out


def test_no_corpus_is_no_pass(cli, tmp_path):
    assert "has no case" in cli("validate", tmp_path, status=1).out
    assert "no such folder" in cli("validate", "missing", status=2).err
    write(tmp_path, {"rollbook.yaml": ""})
    assert "names no `corpus`" in cli("validate", status=2).err
