"""The gates that judge an episode, and content hashes. Pure functions."""
