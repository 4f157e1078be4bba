"""The commands around the gates and rewards: `check`, `pins`, `revalidate` and `regrade`."""
