"""Search over one snapshot. Later pages are not filtered out of an index; they were never in it."""
