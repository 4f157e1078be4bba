"""`python launcher.py MODULE FILE` runs a neighbour's `main` on the JSON in FILE, with no need of Rollbook.

What `main` reports goes into a file beside FILE, and the process then stays until it is stopped.
"""

import sys

PACKAGE = "rollbook_portable"


def launch(module: str, file: str) -> None:
    import importlib.util
    import json
    import threading
    from pathlib import Path

    folder, orders = Path(__file__).parent, Path(file)
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])

    def report(facts: object) -> None:
        orders.with_suffix(".part").write_text(json.dumps(facts))
        orders.with_suffix(".part").replace(orders.with_suffix(".report"))

    importlib.import_module(f"{PACKAGE}.{module}").main(json.loads(orders.read_bytes()), report)
    threading.Event().wait()


if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this folder, whose modules would hide the user's and Python's own
    if tuple(sys.version_info) < (3, 10):
        sys.exit(f"a service needs Python 3.10 or newer, and this is {sys.version.split()[0]}")
    launch(*sys.argv[1:])
