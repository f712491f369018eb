"""Where a machine keeps the files of runs that are stored elsewhere."""

import os
import tempfile
from pathlib import Path

import xxhash


def scratch_folder() -> Path:
    """This user's `steadytune-<uid>` in the machine's temporary folder. It may not exist yet."""
    return Path(tempfile.gettempdir(), f"steadytune-{os.getuid()}")


def scratch_stem(location: str) -> str:
    """How the names of the scratch folders for a path or URI begin, on any machine."""
    return xxhash.xxh3_64_hexdigest(location.encode(errors="replace"))
