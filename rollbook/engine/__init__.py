"""One episode: the token gateway, model back ends, the agent, its sandbox and its reward."""
