"""What reads the log."""
