"""Finding users' code, and running it where it cannot stall the worker."""
