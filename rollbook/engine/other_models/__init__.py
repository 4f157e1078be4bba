"""The models that are not being trained: a simulated user, and judges."""
