"""The verb `report`, which writes a run as one HTML page. `display.report` makes the page."""

from pathlib import Path

from steadytune.cli.output import say
from steadytune.display.report import write_report
from steadytune.storage.run import Run


def report(run: Run, *, target: Path, metric: str | None, mode: str | None) -> None:
    write_report(run, target, metric=metric, mode=mode)
    say(f"Wrote {target}")
