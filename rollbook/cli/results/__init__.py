"""The commands that read what has happened: `status`, `show`, `sql` and `export`."""
