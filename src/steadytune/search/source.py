"""What the driver asks of a search: the next config, given the records so far."""

import enum
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from steadytune.experiment.goal import Constraints
from steadytune.experiment.records import Record
from steadytune.experiment.state import RunState
from steadytune.experiment.values import Encoded
from steadytune.storage.run import Run


@dataclass(frozen=True)
class Suggestion:
    """The config of a new trial, and what its `Created` record is to say of it."""

    config: dict[Any, Any]
    varied: dict[str, Any] = field(default_factory=dict)  # the searched values, by "a/b" name
    # The source's own notes, as JSON. A resumed source finds them again in `Created.origin`.
    origin: Encoded = field(default_factory=dict)


@dataclass(frozen=True)
class Addition:
    """What a search is given to make an added trial's config of."""

    values: dict[str, Any]  # nested, or by "a/b" name
    key: str  # seeds the draws. No trial of the search's has it, so theirs stay as they are
    notes: list[str] = field(default_factory=list)  # the search adds what the user should know


# The key in `Created.origin` of the search's own config, if a scheduler has replaced its values.
SUGGESTED = "suggested"


@dataclass(frozen=True)
class Questions:
    """The settings of `TuneConfig` that a run sees to around a `Searcher`."""

    constraints: Constraints = field(default_factory=Constraints)
    repeats: int = 1
    skip_duplicates: bool = False


class NoSuggestion(enum.Enum):
    """Why a source gives no config: it should be asked again later, or it has no more."""

    LATER = enum.auto()
    FINISHED = enum.auto()


class ConfigSource(Protocol):
    """One driver's search. It knows of earlier drivers only through the records."""

    is_quick: bool
    """Whether `suggest` runs no user code and takes microseconds, so that it needs no thread."""

    @property
    def planned(self) -> int | None:
        """How many trials the run will have in all, if that is known. Read after `begin`."""

    def begin(self, state: RunState) -> None:
        """Take account of the trials that exist. Called once, before anything else."""

    def observe(self, record: Record, state: RunState) -> None:
        """Take note of a new record. Called on the driver's loop, so it must be quick."""

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        """The config of the run's next trial. One call at a time, maybe on a thread."""

    def suggest_added(self, addition: Addition) -> list[Suggestion]:
        """The config of a trial that a user adds, once for each repeat. It is called as `suggest`.

        Raises `ValueError` to refuse. Such a trial `is_added`, and counts towards no limit.
        """

    def set_num_samples(self, num_samples: int) -> None:
        """Go on with another `num_samples`, and update `planned`. It is called as `suggest` is."""


@runtime_checkable
class LearningSource(ConfigSource, Protocol):
    """A source that is rebuilt from the journal, and so observes the stored records too."""

    def warm_up(self, run: Run) -> None:
        """Read a warm start. Called before the stored records are observed, and then `begin`."""
