"""The names of checkpoints' folders, which the controller and the workers must agree on."""

import re

# The suffix of a folder or a file that is still being written.
PARTIAL = ".part"
CHECKPOINT_NAME = re.compile(rf"checkpoint_\d{{6,}}(_\d+)?({re.escape(PARTIAL)})?")


def checkpoint_name(number: int, attempt: int) -> str:
    """Each attempt has names of its own, so a stale worker can overwrite nothing."""
    return f"checkpoint_{number:06d}" + (f"_{attempt}" if attempt > 1 else "")
