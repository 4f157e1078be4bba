"""What a test does when the machine lacks something that it needs."""

import os
from pathlib import Path
from typing import NoReturn

import pytest

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def unavailable(reason: str) -> NoReturn:
    """Skip, except in CI, where a skip would pass for a green run."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def shared_data(name):
    """Real data that is not ours to commit. It lies beside the checkout, or where ROLLBOOK_TEST_DATA says."""
    path = Path(os.environ.get("ROLLBOOK_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")) / name
    if not path.exists():
        unavailable(f"the reference data {name} is not at {path}")
    return path
