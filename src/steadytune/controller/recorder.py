"""What the controller's parts write to while they handle one event."""

from msgspec import UNSET, UnsetType

from steadytune.controller.events import Append, Command, Warn
from steadytune.experiment import records as r
from steadytune.experiment import retention
from steadytune.experiment.fold import Observer, apply
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.requests import PAUSED_ON_REQUEST
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.values import clean


class Recorder:
    """Collects the records and the commands of one event.

    Each record is applied to the state and shown to the observers at once, so the next decision
    sees it. `take` then hands all of them over as one journal entry.
    """

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.observers: list[Observer] = []
        self.result_observers: list[Observer] = []  # those of them that are shown results too
        self.time = state.time
        self.elapsed = state.elapsed
        # The ids of trials whose checkpoints may no longer be needed, as an ordered set.
        self.affected: dict[str, None] = {}
        # Whether the controller must look for more to do. Any record but a result sets this.
        self.needs_advance = False
        self._records: list[r.AnyRecord] | None = None  # None while this event has no entry
        self._steered: r.Steered | UnsetType = UNSET
        self._commands: list[Command] = []
        self._warned_topics: set[str] = set()

    def open_entry(self) -> list[r.AnyRecord]:
        """Make sure that this event writes an entry, if only to note the time."""
        if self._records is None:
            self._records = []
            self.state.begin_entry(self.time, self.elapsed)
        return self._records

    def record(self, record: r.AnyRecord) -> None:
        self.open_entry().append(record)
        self._apply(record)

    def steer(self, answer: r.Steered) -> None:
        """Begin this event's entry with the answer to a request."""
        assert self._records is None
        self.open_entry()
        self._steered = answer
        self._apply(answer)

    def _apply(self, record: r.Record) -> None:
        observers = self.result_observers
        if type(record) is not r.Reported:
            observers = self.observers
            self.needs_advance = True
            for trial in retention.affected(self.state, record):
                self.affected[trial] = None
        apply(self.state, record)
        for observer in observers:
            observer.observe(record, self.state)

    def decide(self, trial: TrialState, status: Status, cause: Cause, reason: str) -> None:
        if trial.has_pause_request and status in (Status.PENDING, Status.PAUSED):
            # Whatever else has ended its attempt, the user's pause is what keeps it waiting.
            status = Status.PAUSED
            reason = PAUSED_ON_REQUEST
        self.record(r.Decided(trial.id, status, cause, clean(reason)))

    def settle(self, trial: TrialState) -> None:
        """Put the trial's decision into effect, if its attempt is over and its checkpoints stored.

        That includes a donor's checkpoint that it will start from. It is safe to call at any time.
        """
        if trial.decision is None or trial.attempt or trial.staged:
            return
        start = trial.restore_point.checkpoint
        if start is None or self.state.checkpoints[start].stored:
            if trial.decision.cause in (Cause.RETRY, Cause.MOVED):
                self.rewind(trial)
            self.record(r.Settled(trial.id))

    def rewind(self, trial: TrialState) -> None:
        """Take the trial back to its restore point, if it is not there."""
        point = trial.restore_point
        is_cloned = bool(trial.clones) and trial.clones[-1].length >= point.length
        # Losing the checkpoint of a clone changes the config, though maybe not the length.
        has_lost_clone = is_cloned and trial.clones[-1].record.checkpoint != point.checkpoint
        if point.length != trial.length or has_lost_clone:
            self.record(r.Rewound(trial.id, point.length))

    def command(self, command: Command) -> None:
        self._commands.append(command)

    def warn_once(self, text: str, topic: str | None = None) -> None:
        """Warn, unless this driver has warned of the topic. By default the text is the topic."""
        topic = topic or text
        if topic not in self._warned_topics:
            self._warned_topics.add(topic)
            self.command(Warn(text))

    def take(self) -> list[Command]:
        """End the event, and return its commands. The `Append`, if there is one, comes first."""
        commands = self._commands
        self._commands = []
        if self._records is not None:
            entry = r.Entry(self.time, self.elapsed, self._records, steered=self._steered)
            commands.insert(0, Append(entry))
            self._steered = UNSET
            self._records = None
        return commands
