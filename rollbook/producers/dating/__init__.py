"""From the case names and dates that rows give, to case ids and timesteps."""
