"""What puts work on the log."""
