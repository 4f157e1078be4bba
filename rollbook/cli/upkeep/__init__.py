"""The commands that look after the log: `kafka` and `prune`."""
