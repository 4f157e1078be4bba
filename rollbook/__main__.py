import gc
import sys

from rollbook.cli.main import main


def program() -> int:
    # Importing torch makes millions of lasting objects. By default, a fifth of that time goes to searching them.
    gc.set_threshold(20_000)
    return main()


if __name__ == "__main__":
    sys.exit(program())
