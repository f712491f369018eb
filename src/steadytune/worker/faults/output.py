"""A trial's last lines of output, which often say why it exited when nothing else does."""

import contextlib
import os
import re
from collections.abc import Sequence

from msgspec import structs

from steadytune.experiment.records import Failure
from steadytune.experiment.values import clean

COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
LAST_OUTPUT = "The trial's last output:\n"
_LINES = 10  # how many are kept of each log file
_MAX_BYTES = 4_000
_MAX_QUOTE = 300


class Output:
    """What one attempt adds to its trial's log files. Make it before the attempt prints."""

    def __init__(self, folder: str, log_files: tuple[str, str], attempt: int) -> None:
        self.folder = folder
        self.paths = [os.path.join(folder, name) for name in log_files]
        # By path: the offset at which this attempt's output begins.
        self._starts = {path: _size(path) if attempt > 1 else 0 for path in self.paths}

    def last_lines(self) -> list[str]:
        """The last lines that are not blank. If standard error has its own file, it comes last."""
        lines = []
        for path, start in self._starts.items():
            with contextlib.suppress(OSError), open(path, "rb") as file:
                file.seek(max(start, _size(path) - _MAX_BYTES))
                text = COLOUR.sub("", file.read(_MAX_BYTES).decode(errors="replace"))
                printed = [line.rstrip() for line in text.splitlines() if line.strip()]
                lines += printed[-_LINES:]
        return lines


def with_output(failure: Failure, lines: Sequence[str]) -> Failure:
    """Show the last line in the failure's summary, and all of them below its traceback."""
    if not lines:
        return failure
    summary = f"{failure.summary.rstrip('.')}. Its last output: {lines[-1].strip()[:_MAX_QUOTE]}"
    text = (failure.traceback or failure.summary).rstrip()
    quoted = "".join(f"  {line}\n" for line in lines)
    traceback = f"{text}\n{LAST_OUTPUT}{quoted}"
    return structs.replace(failure, summary=clean(summary), traceback=clean(traceback))


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
