import inspect
import re
from pathlib import Path

from rollbook import audit

PAGE = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()


def test_the_snippets_run():
    snippets = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(snippets) == 6
    exec("\n".join(snippets), {})


def test_every_public_name_is_documented():
    assert [name for name in audit.__all__ if not re.search(rf"`{name}[`(]", PAGE)] == []


def test_the_documented_signatures_are_the_real_ones():
    documented = {name: text for name, text in re.findall(r"`(\w+)\((.*?)\)`", PAGE) if name in audit.__all__}
    assert len(documented) >= 13
    for name, text in documented.items():
        shapes = (inspect.signature(each) for each in (eval(f"lambda {text}: 0", vars(audit)), getattr(audit, name)))
        written, real = ([(each.name, each.default) for each in shape.parameters.values()] for shape in shapes)
        assert written == real, name
