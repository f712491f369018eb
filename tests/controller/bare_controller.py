"""A real `Controller` with no driver, worker, store or clock: a test plays all of those.

Each method of `BareRun` sends an event and returns the commands as short lines, such as
`["Reported a", "Reply a CONTINUE"]`. An `Append` is shown as its records. The invariants are
checked after every event.
"""

import math

from steadytune.config import ResumeConfig
from steadytune.controller import events
from steadytune.controller.controller import Controller
from steadytune.controller.guard import UserCodeGuard
from steadytune.controller.metric_watch import MetricWatch
from steadytune.controller.settings import ControllerSettings
from steadytune.controller.stop_rules import StopRules
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.fold import fold
from steadytune.experiment.objects import Objects
from steadytune.schedulers.policy import CONTINUE, Policy
from steadytune.worker import messages

TICK_S = 0.25
PROCESS = r.Process("host", 1)


class Slots:
    """A pool in which every trial takes one slot, and which has no GPU."""

    has_grown = False
    error = None

    def __init__(self, size):
        self.size = size
        self.taken = 0

    def has_room(self, request):
        return self.taken < self.size and not self.problem(request)

    def problem(self, request):
        return "there is no GPU" if "GPU" in request.total else None

    def take(self, request):
        self.taken += 1

    def give_back(self, grant):
        self.taken -= 1

    def want(self, request, count, aside=()):
        pass

    def is_out_of_reach(self, request):
        return False

    def ceiling(self, request):
        return math.inf, ""


class ScriptedPolicy(Policy):
    """Decides as the test says: `verdict` on the next result, and `planned` at the next chance."""

    def __init__(self):
        self.verdict = CONTINUE
        self.planned = []

    def judge(self, trial, step, resumable, view):
        verdict = self.verdict
        self.verdict = CONTINUE
        return verdict

    def plan(self, view):
        while self.planned:
            trial, decision = self.planned.pop(0)
            yield view.state.trials[trial], decision


class BareRun:
    """One driver's share of a run. To take a run over, pass another one's `journal`.

    Other keyword arguments are `ControllerSettings`. `began` has the commands of `Begin`.
    """

    def __init__(
        self,
        *,
        slots=1,
        stop=None,
        search_ends=(),
        num_to_keep=None,
        metric=None,
        time_budget_s=None,
        journal=(),
        resume=None,
        **settings,
    ):
        resume = resume or ResumeConfig()
        self.journal = list(journal)
        self.pool = Slots(slots)
        self.policy = ScriptedPolicy()
        self.commands = []  # the last event's, as the controller gave them
        self.warnings = []
        self.is_asked = False  # whether a `Suggest` waits for its answer
        self._storing = set()
        self._iterations = {}  # by trial, as its worker counts them
        stops = StopRules(stop, Objects(), UserCodeGuard(), search_ends=search_ends)
        watch = MetricWatch([metric] if metric else [])
        self.state = fold(self.journal, [self.policy, stops, watch])
        stops.end_replay(self.state, resume, lambda observers: fold(self.journal, observers))
        self.elapsed = self.state.elapsed
        self.controller = Controller(
            state=self.state,
            settings=ControllerSettings(**settings),
            policy=self.policy,
            stops=stops,
            watch=watch,
            pool=self.pool,
        )
        opened = r.Opened(
            run_id="run",
            driver=PROCESS,
            version="0",
            trainable="train",
            seed=0,
            metric=metric,
            mode="max" if metric else None,
            retention=r.Retention(num_to_keep),
            time_budget_s=time_budget_s,
        )
        self.began = self.send(events.Begin(opened, resume, lambda trial: None, reopen=True))

    def send(self, event):
        if isinstance(event, events.CheckpointStored | events.CheckpointDamaged):
            self._storing.discard(event.key)
        self.commands = self.controller.handle(event, time=self.elapsed, elapsed=self.elapsed)
        for command in self.commands:
            self._check_command(command)
            self._carry_out(command)
        self._check_state()
        return [line for command in self.commands for line in _lines(command)]

    def suggest(self, trial, resources=None):
        """Answer the open `Suggest` with a new trial, or with the search's end for None."""
        assert self.is_asked, "the controller has not asked for a trial"
        self.is_asked = False
        if trial is None:
            return self.send(events.Suggested(None, finished=True))
        created = r.Created(
            trial,
            name=trial,
            folder=trial,
            config={"of": trial},
            resources=resources or r.Resources(),
        )
        return self.send(events.Suggested(created))

    def start(self, *trials):
        """Make these trials. The workers of those that get a slot begin."""
        for trial in trials:
            self.suggest(trial)
            if trial in self.state.running:
                self.begin(trial)
        return self

    def say(self, trial, message, attempt=None):
        """Send a worker's message, by default from the trial's latest attempt."""
        attempt = attempt or self.state.trials[trial].attempts
        return self.send(messages.AttemptMessage(trial, attempt, message))

    def begin(self, trial):
        return self.say(trial, messages.Began(PROCESS))

    def report(self, trial, *, save=False, **metrics):
        """Report the trial's next iteration, with a checkpoint if `save`."""
        self._iterations[trial] += 1
        saved = self.next_checkpoint(trial) if save else None
        report = messages.Report(
            metrics, iteration=self._iterations[trial], took=0.0, total=0.0, checkpoint=saved
        )
        return self.say(trial, report)

    def next_checkpoint(self, trial):
        state = self.state.trials[trial]
        name = checkpoint_name(state.checkpoints_made, state.attempts)
        return messages.Saved(name, r.Manifest({"weights": (10, "hash")}))

    def reserve(self, trial, size):
        return self.say(trial, messages.Reserve(self.next_checkpoint(trial).name, size))

    def stored(self, key):
        return self.send(events.CheckpointStored(key))

    def exit(self, trial, fault=None):
        """The trial's worker has gone, because of `fault` if there is one."""
        return self.say(trial, messages.Gone(r.Failure(fault, "it broke") if fault else None))

    def wait(self, seconds):
        """Tick for so long. Returns the lines of all the ticks."""
        lines = []
        for _ in range(round(seconds / TICK_S)):
            self.elapsed += TICK_S
            lines += self.send(events.Tick())
        return lines

    def _carry_out(self, command):
        match command:
            case events.Append(entry):
                self.journal.append(entry)
            case events.Launch(trial):
                self._iterations[trial.id] = trial.attempt.iteration
            case events.Suggest():
                self.is_asked = True
            case events.StoreCheckpoint(checkpoint):
                self._storing.add(checkpoint.key)
            case events.Warn(text):
                self.warnings.append(text)

    def _check_command(self, command):
        """Check a command against the journal as it is when the command's turn comes."""
        recorded = fold(self.journal)
        match command:
            case events.Append():
                assert command is self.commands[0], "the entry must be the first command"
            case events.Launch(trial):
                assert trial.id in recorded.running, "launched before its record"
            case events.Reply(trial, attempt, messages.Answer.CONTINUE):
                running = recorded.running[trial]
                assert running.attempts == attempt, "an old attempt was told to go on"
                assert running.last.iteration == self._iterations[trial], (
                    "replied before its record"
                )
            case events.Suggest():
                assert not self.is_asked, "two questions are open"
            case events.StoreCheckpoint(checkpoint):
                assert checkpoint.key in recorded.staged, "stored before its record"
                assert checkpoint.key not in self._storing, "stored twice"
            case events.Delete(keys):
                assert recorded.checkpoints.keys().isdisjoint(keys), "deleted before its record"
                assert self._storing.isdisjoint(keys), "deleted while it is being stored"

    def _check_state(self):
        assert fold(self.journal) == self.state, "the journal does not give the state"
        assert len(self.state.running) <= self.pool.taken <= self.pool.size
        for trial in self.state.running.values():
            start = trial.attempt.checkpoint
            assert start is None or start in self.state.checkpoints, "a worker lost its checkpoint"


def _lines(command):
    match command:
        case events.Append(entry):
            return [_record_line(record) for record in entry.records]
        case events.Launch(trial):
            start = trial.attempt.checkpoint
            return [f"Launch {trial.id} from {start}" if start else f"Launch {trial.id}"]
        case events.Reply(trial, _, answer):
            return [f"Reply {trial} {answer.name}"]
        case events.Kill(trial):
            return [f"Kill {trial}"]
        case events.StoreCheckpoint(checkpoint):
            return [f"Store {checkpoint.key}"]
        case events.Delete(keys):
            return [f"Delete {key}" for key in keys]
    return []  # `is_asked` and `warnings` tell of the others


def _record_line(record):
    kind = type(record).__name__
    if isinstance(record, r.Decided):
        return f"{kind} {record.trial} {record.status} {record.cause}"
    if isinstance(record, r.Staged | r.Stored | r.Released | r.Lost):
        return f"{kind} {record.checkpoint}"
    return f"{kind} {record.trial}" if isinstance(record, r.TrialRecord) else kind
