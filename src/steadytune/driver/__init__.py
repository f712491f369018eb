"""The driver checks the settings, builds a run's parts, and carries out commands."""
