"""A coding task in its room: the files that it starts from, its set-up, and what enters for its tests."""
