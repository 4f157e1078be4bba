"""Follows the imports of a project's modules, without running any."""

import ast
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from rollbook.schemas.files.paths import is_file


def own_file(root: Path, module: str) -> Path | None:
    if module.partition(".")[0] in sys.stdlib_module_names:  # which comes first
        return None
    path = root.joinpath(*module.split("."))
    return next(filter(is_file, (path / "__init__.py", path.with_name(f"{path.name}.py"))), None)


def closure(root: Path, module: str) -> dict[str, Path]:
    """The project's modules that importing this one may run, by their names."""
    found: dict[str, Path] = {}
    waiting, seen = [module], set[str]()
    while waiting:
        if not (name := waiting.pop()) or name in seen:
            continue
        seen.add(name)
        waiting.append(package := name.rpartition(".")[0])
        if file := own_file(root, name):
            found[name] = file
            waiting += _imported(root, file, name if file.name == "__init__.py" else package)
    return found


def _imported(root: Path, file: Path, package: str) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError, OSError):  # whoever imports or hashes it says so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: max(0, package.count(".") + 2 - node.level)] if node.level else []
            yield (base := ".".join(filter(None, [*above, node.module])))
            for alias in node.names if base else ():
                if alias.name == "*":  # `__all__` may name any of a package's modules
                    yield from (f"{base}.{path.stem}" for path in root.joinpath(*base.split(".")).glob("*.py"))
                else:
                    yield f"{base}.{alias.name}"
        elif isinstance(node, ast.Call) and node.args and isinstance(named := node.args[0], ast.Constant):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called in ("import_module", "__import__") and isinstance(named.value, str):
                name = package + named.value if named.value.startswith(".") else named.value
                yield from [name] * all(map(str.isidentifier, name.split(".")))


def installed_file(module: str) -> Path | None:
    top, *rest = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in rest:  # `find_spec` would import the packages above it
        places = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, [*places]) if places else None
    return Path(spec.origin) if spec and spec.origin and is_file(Path(spec.origin)) else None


def found_earlier(root: Path, module: str) -> Path | None:
    """The file that Python takes for this top-level module before it looks in the project, which comes last."""
    places = [Path(place).resolve() for place in sys.path]
    earlier = places[: places.index(root.resolve())] if root.resolve() in places else places
    spec = PathFinder.find_spec(module, [*map(str, earlier)])
    return Path(spec.origin) if spec and spec.origin else None
