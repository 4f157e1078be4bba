import gc
import sys

from rollbook.cli.main import main


def program() -> int:
    # Small collections are frequent, so that none holds up a model call for long. Rarer full ones would let a
    # worker grow, since ended episodes leave cycles.
    gc.set_threshold(10_000, 1, 10)
    return main()


if __name__ == "__main__":
    sys.exit(program())
