"""Shortens the intervals and retry delays that would make the storage tests wait."""

from datetime import timedelta

from steadytune.driver import loop
from steadytune.storage.stores import connection, retrying
from steadytune.storage.writer import bucket

# The opening lines of a script.
SHORTEN_WAITS = "from storage.short_waits import shorten_waits\nshorten_waits()\n"


def shorten_waits(assign=setattr):
    """A script calls this as it is. A test passes `monkeypatch.setattr`, which undoes it."""
    assign(loop, "FLUSH_S", 0.1)
    assign(loop, "TICK_S", 0.02)
    assign(retrying, "_LONGEST_PAUSE_S", 0.1)
    assign(retrying, "_POLL_S", 0.02)
    assign(bucket, "_LAST_FLUSH_S", 0.2)
    backoff = {
        "init_backoff": timedelta(milliseconds=2),
        "max_backoff": timedelta(milliseconds=10),
        "base": 2,
    }
    assign(connection, "_RETRIES", connection._RETRIES | {"backoff": backoff})
