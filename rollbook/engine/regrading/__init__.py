"""Grading stored episodes again, with no model and no sandbox."""
