"""The log, and the processes that carry it."""
