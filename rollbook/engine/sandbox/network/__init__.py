"""The way out to `sandbox.hosts`: a room has no network, only a socket to a proxy in the worker."""
