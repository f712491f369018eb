"""Reads a run, finished or live, and answers questions about its trials."""
