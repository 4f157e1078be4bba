"""Where an episode's files lie and its commands run."""
