"""How `doctor` and `policy check` print their checks."""

from rollbook.cli.output.terminal import as_json, printable
from rollbook.engine.backends.checks import Check
from rollbook.schemas.errors import CheckFailed

FORMAT = 1

_STATUS = {True: "ok", None: "warning", False: "failed"}


def as_lines(check: Check) -> str:
    lines = [*f"{check.name}: {check.detail}".splitlines(), *(f"fix: {check.fix}".splitlines() if check.fix else [])]
    return f"{_STATUS[check.ok]:9}" + f"\n{'':9}".join(map(printable, lines))


def as_document(checks: list[Check], *, with_fixes: bool) -> str:
    listed = [
        {"name": c.name, "status": _STATUS[c.ok], "detail": c.detail} | ({"fix": c.fix or None} if with_fixes else {})
        for c in checks
    ]
    return as_json({"format": FORMAT, "ok": all(check.ok is not False for check in checks), "checks": listed})


def require_no_failure(checks: list[Check]) -> None:
    if failed := [check.name for check in checks if check.ok is False]:
        raise CheckFailed(printable(f"these checks failed: {', '.join(dict.fromkeys(failed))}"))
