"""The per-trial files that other programs read, which are derived from the journal."""
