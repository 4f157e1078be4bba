"""`corpus` and `mcp`."""
