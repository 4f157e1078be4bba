"""Tools and rewards from an HTTP server, in the manner of NeMo Gym's resources servers. Tested with nemo-gym 0.7.0."""
