"""The commands that hand an agent to others: `freeze`, `service` and `policy`."""
