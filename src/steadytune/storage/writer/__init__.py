"""A run that is open for writing: its lock, its takeover, and the storing of its checkpoints."""
