"""Chooses the weights to remove from a model, and records the choice."""
