"""What several of this folder's test files share."""

import pytest

both_methods = pytest.mark.parametrize("method", ["fork", "spawn"])

# The source of a module with objects that scripts change.
SETTINGS = """
import dataclasses, threading

@dataclasses.dataclass
class Options:
    depth: int = 1

class Defaults:
    width = 1

CONFIG = {"lr": 1, "old": 1}
OPTIONS = Options()
GUARDED = {"lock": threading.Lock(), "count": 1}
UNSEEN = [1]
MISSING = object()
LEVEL = 1

def read(config=CONFIG):
    return [config, OPTIONS.depth, GUARDED["count"], UNSEEN, LEVEL, Defaults.width]
"""


def output_of(tmp_path):
    """What each trial has printed."""
    return [path.read_text() for path in sorted(tmp_path.glob("results/run/*/output.log"))]
