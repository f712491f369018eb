"""Hyperparameter tuning that never loses work."""
