"""A corpus of cases, each seen as it stood at a timestep."""
