"""Stateful environments: users' own classes, and Gymnasium's."""
