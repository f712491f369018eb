"""Which of a distributed job's ranks a process is. Only the first one's reports count."""

import os


def is_first_rank() -> bool:
    """Whether this process is rank 0, or is no rank at all."""
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or "0"
    return rank == "0"
