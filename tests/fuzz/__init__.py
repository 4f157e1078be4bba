"""Fuzzing the parsers. A module of `targets` has `seeds()`, a list of bytes, and `read(data)`, which must not raise."""
