"""The search tools over MCP. A signed token fixes the case and the timestep, and no argument can widen them."""
