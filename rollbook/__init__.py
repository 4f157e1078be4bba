"""Rollbook: a rollout server for reinforcement learning on language-model agents."""
