"""`serve` and `run`, and the process that they keep going."""
