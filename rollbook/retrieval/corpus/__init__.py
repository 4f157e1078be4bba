"""A corpus as a folder: reading it, checking it, building its task bank and lock, and importing into it."""
