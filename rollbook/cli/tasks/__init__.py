"""The commands that start and steer a run: `submit`, `seal`, `resume`, `cancel` and `sampling`."""
