"""Small corpora to test with."""

import shutil

from tests.support.needs import shared_data

PAGES = ["The ferry captain is Marta.\n", "Fog closed the harbour.\n", "The captain is now Oscar.\nGrüße\n"]
SKILL = '  - {id: "skill:sum", source: skill, name: sum}\n'
FREE = '  - {id: "free:who", source: free, text: "Who is the captain?"%s}\n'
FERRY = "train/cases/ferry"
COMMON = {
    "corpus.yaml": "name: harbour\nsandbox_image: example/image:1\n",
    "AGENTS.md": "Cite pages.\n",
    "skills/sum/SKILL.md": "# Summarise\nBriefly.\n",
}


def pages_in(folder, count):
    return {f"{folder}/pages/page_{number:04d}.md": text for number, text in enumerate(PAGES[:count], 1)}


# The same content in each layout.
PER_TIMESTEP = {
    **COMMON,
    **pages_in(f"{FERRY}/timestep-1", 1),
    **pages_in(f"{FERRY}/timestep-2", 2),
    **pages_in(f"{FERRY}/timestep-3", 3),
    **pages_in("eval/cases/tug/timestep-2", 2),
    f"{FERRY}/timestep-1/prompts.yaml": f"prompts:\n{SKILL}",
    f"{FERRY}/timestep-2/prompts.yaml": f"prompts:\n{SKILL}",
    f"{FERRY}/timestep-3/prompts.yaml": f"prompts:\n{SKILL}{FREE % ''}",
    "eval/cases/tug/timestep-2/prompts.yaml": f"prompts:\n{SKILL}",
}
PAGES_ONCE = {
    **COMMON,
    **pages_in(FERRY, 3),
    **pages_in("eval/cases/tug", 2),
    f"{FERRY}/case.yaml": "title: 2024\ntimesteps: [3, 1, 2]\n",
    f"{FERRY}/prompts.yaml": f"prompts:\n{FREE % ', timesteps: [3]'}{SKILL}",
    "eval/cases/tug/case.yaml": "timesteps: [2]\n",
    "eval/cases/tug/prompts.yaml": f"prompts:\n{SKILL}",
}


def write(root, files):
    """None removes a file or a folder, and a function is called with the path."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if callable(content):
            content(path)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def link(target):
    return lambda path: path.symlink_to(target)


def tree(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def copy_of_gsj(root):
    source = shared_data("gsj/corpus")
    return write(root, {name: content for name, content in tree(source).items() if content is not False})
