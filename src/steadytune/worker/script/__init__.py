"""Makes each attempt like a fresh run of the launching script, without running that again."""
