"""Turns a file, a pipe or a Python iterable into raw rows. It knows containers, and nothing of what a row means."""
