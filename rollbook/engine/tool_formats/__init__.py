"""How each family of models writes a tool call. A bad call is reported, never repaired."""
