"""What the driver asks of a display."""

from typing import Self

from steadytune.experiment.records import Record
from steadytune.experiment.state import RunState


class Display:
    """Shows nothing. The driver enters it for the run, and calls `summarise` after leaving it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def observe(self, record: Record, state: RunState) -> None:
        """Take note of a new record. `state` already includes the record's whole entry."""

    def refresh(self) -> None:
        """Show what has changed, if it is time to. Call it often."""

    def summarise(self) -> None:
        """Say how the run ended. `state.closed` is None if the driver failed."""
