from .words import GREETING


def greet(name: str, times: int = 1) -> str:
    """Greets someone."""
    return f"{GREETING} {name}" * times
