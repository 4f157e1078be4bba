"""A corpus on a git host: a repository for each case, and a branch for each timestep."""
