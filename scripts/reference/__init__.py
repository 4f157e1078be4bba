"""Writes the generated pages of docs/reference. `make reference` runs it, and a test holds the pages to it."""
