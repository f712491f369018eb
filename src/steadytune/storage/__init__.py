"""Where a run's bytes live: stores, the journal, checkpoints and exported files."""
