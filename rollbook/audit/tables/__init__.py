"""Reads the small tables that `audit batches` and `audit paired` take."""
