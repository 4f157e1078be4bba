"""What an episode costs: one workload, run by a bare loop, by Rollbook and by NeMo Gym."""
