"""The commands' names and flags. Nothing here imports what a command runs, so that `--help` is quick."""
