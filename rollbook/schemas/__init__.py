"""Events, their codec, the configuration and errors."""
