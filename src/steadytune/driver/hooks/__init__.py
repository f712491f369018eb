"""Calls users' callbacks, schedulers and searchers, and saves their state."""
