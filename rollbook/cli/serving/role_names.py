"""The roles' names, which the parser needs without the roles."""

ROLES = ("scheduler", "engine", "validator", "batcher", "ledger")
RECEIVER = "receiver"
