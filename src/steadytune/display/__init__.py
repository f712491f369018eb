"""What the user sees of a run: a live table, plain lines or a notebook's output, then a summary.

The driver gets a `Display` from `make_display`, and tells it of each record. Each form is imported
only when it is chosen, so a silent or logged run never pays for rich.

- `base`: `Display`, the interface that the driver calls, which itself shows nothing.
- `terminal`, `log` and `notebook`: the three forms. `narrator` is their base class.
- `board`, `table`, `backlog` and `summary`: what the forms show. These are the best trials and the
  progress, the table's cells, the uploads that remain, and the opening and closing lines.
- `answers`: the lines of the Pareto front.
- `text` and `spelling`: values as short text, and in full.
- `output` and `screen`: writing to stdout, and keeping a frame at the foot of a terminal.
- `report/`: the HTML page that `steadytune report` writes.
"""

import os
import sys

from steadytune.config import CLIReporter
from steadytune.display.base import Display
from steadytune.experiment.state import RunState
from steadytune.storage.run import Run

__all__ = ["Display", "make_display"]


def make_display(
    run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
) -> Display:
    """The display that suits where stdout goes. `state` must include this driver's `Opened`.

    `verbose` 0 is silent; 2 adds a line as each trial starts and ends, and 3 one for each result.
    """
    if verbose <= 0:
        return Display()
    from steadytune.display.output import is_terminal

    if _in_kernel():
        from steadytune.display.notebook import NotebookDisplay

        return NotebookDisplay(run, state, verbose, reporter)
    if is_terminal(sys.stdout) and os.environ.get("TERM") not in ("dumb", "unknown"):
        from steadytune.display.terminal import TerminalDisplay

        return TerminalDisplay(run, state, verbose, reporter)
    from steadytune.display.log import LogDisplay

    return LogDisplay(run, state, verbose, reporter)


def _in_kernel() -> bool:
    """Whether this is a Jupyter kernel. IPython is asked only if it is imported already."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and getattr(get_ipython(), "kernel", None) is not None
