"""Freezing an agent, and holding a worker to a frozen one."""
