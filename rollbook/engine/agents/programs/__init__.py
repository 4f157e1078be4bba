"""Agents that are programs in the sandbox. The files in `inside` run there, and import nothing of Rollbook."""
