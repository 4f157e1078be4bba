"""The kinds of agent: the built-in one, programs in the sandbox, and users' classes."""
