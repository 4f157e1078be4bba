"""The fault harness: real processes, seeded faults, and invariants checked from the topics. See `--help`."""
