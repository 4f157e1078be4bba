"""Spares the garbage collector a search of what will last until the process ends."""

import gc
import sys


def spare_all_so_far() -> None:
    if "torch" not in sys.modules:  # at the exit, its compiler would report all that it had made as leaks
        gc.freeze()
