"""The scheduler's decisions, as pure code."""
