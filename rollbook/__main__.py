import gc
import sys

from rollbook.cli.main import main


def program() -> int:
    # Small collections are frequent, so that none holds up a model call for long. Full ones are rare: torch and
    # thousands of episodes in flight make millions of lasting objects.
    gc.set_threshold(10_000, 1, 250)
    return main()


if __name__ == "__main__":
    sys.exit(program())
