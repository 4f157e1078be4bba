"""Judging episodes: with the gates when they arrive, and again with other pins or rewards."""
