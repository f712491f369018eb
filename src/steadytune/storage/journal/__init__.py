"""Reads and appends the entries of a run's journal."""
