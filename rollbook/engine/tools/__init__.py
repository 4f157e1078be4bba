"""The tools that an agent is offered: the built-in ones and users' functions."""
