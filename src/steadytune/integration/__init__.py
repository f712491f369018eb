"""Callbacks for training frameworks and trackers. Each module needs its own library."""
