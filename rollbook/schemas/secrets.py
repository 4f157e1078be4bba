"""The environment variables that hold the log's secrets. No program that Rollbook starts has a use for them."""

import os
import re

_withheld: set[str] = set()  # the environment is the whole process's, and so is this


def withheld_variable(name: str) -> str:
    """Checks a setting that names such a variable, and notes it."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("should be the name of an environment variable, not the password itself")
    _withheld.add(name)
    return name


def variable_in_words(name: str) -> str:
    """For a message. It is quoted only if it is spelt as KAFKA_PASSWORD is, in case the secret itself was put there."""
    is_a_name = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", name)
    return f"the environment variable {name if is_a_name else 'that it names'}"


def environment_without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _withheld}
