"""What can be told from a finding's spelling, `ID:slug[:detail]`."""


def code_of(finding: str) -> str:
    return ":".join(finding.split(":")[:2])


def is_unsound(finding: str) -> bool:
    """Whether the episode did not complete, or its arrays cannot be relied on."""
    return finding.startswith(("ADM", "LP", "RW", "EX"))
