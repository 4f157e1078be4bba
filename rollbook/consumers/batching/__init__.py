"""The batcher's decisions, as pure code."""
