"""Markdown, printed as it is measured."""


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n", flush=True)
    if columns:
        row(*columns)
        print("|---" * len(columns) + "|", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
