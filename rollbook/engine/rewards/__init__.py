"""Rewards. The expected answer comes here from the task, and goes nowhere near the agent."""

from rollbook.engine.rewards.base import Submission
from rollbook.engine.rewards.grader import Grade, Grader, GradingFailed
from rollbook.engine.rewards.text import contains

__all__ = ["Grade", "Grader", "GradingFailed", "Submission", "contains"]
