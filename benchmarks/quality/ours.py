"""steadytune's own controller, scheduler and search, as a tuner that `replay` can run."""

import math
from collections import deque

import steadytune as tune
from steadytune.controller import events
from steadytune.controller.controller import Controller
from steadytune.driver.methods import TuningMethods
from steadytune.driver.settings import RunSettings
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import RunState
from steadytune.search.source import NoSuggestion
from steadytune.storage.run import Run
from steadytune.storage.stores.folder import Folder
from steadytune.worker import messages
from steadytune.worker.wrappers import wrap

EPOCH_S = 60.0  # what the controller is told that an average epoch takes
PROCESS = r.Process("simulated", 1)
MANIFEST = r.Manifest({})


def space_of(task):
    return {axis.name: _domain(axis) for axis in task.axes}


def _domain(axis):
    if axis.integer:
        draw = tune.lograndint if axis.log else tune.randint
        return draw(axis.low, axis.high + 1)
    draw = tune.loguniform if axis.log else tune.uniform
    return draw(axis.low, axis.high)


class _Slots:
    """A pool of equal workers."""

    has_grown = False
    error = None

    def __init__(self, count):
        self._free = count

    def has_room(self, request):
        return self._free > 0

    def take(self, request):
        self._free -= 1

    def give_back(self, grant):
        self._free += 1

    def want(self, request, count, aside=()):
        pass

    def ceiling(self, request):
        return math.inf, ""


class Steadytune:
    """Plays the driver and the workers for a real `Controller`. Nothing is stored."""

    def __init__(self, space, epochs, setting, seed, empty_folder, **tune_fields):
        tune_fields.setdefault("num_samples", -1)
        tune_config = tune.TuneConfig("min", "loss", seed=seed, **tune_fields)
        settings = RunSettings(wrap(lambda config: None), space, tune_config, tune.RunConfig())
        self._methods = methods = TuningMethods(settings, seed, Objects())
        self._has_checkpoints = setting.has_checkpoints
        self._max_t = epochs
        self.state = RunState()
        self._launched = deque()
        self._answer = None
        self._clock_s = 0.0
        if methods.searcher:
            run = Run(Folder(empty_folder), 1)
            methods.searcher.start(run, None, methods.objects.decode, {}, None)
        methods.source.begin(self.state)
        self._controller = Controller(
            state=self.state,
            settings=settings.controller,
            policy=methods.policy,
            stops=methods.stop_rules,
            watch=methods.metric_watch,
            pool=_Slots(setting.workers),
        )
        opened = r.Opened(
            "run",
            PROCESS,
            "",
            "train",
            seed,
            "loss",
            "min",
            time_budget_s=tune_config.time_budget_s,
        )
        self._send(events.Begin(opened, tune.ResumeConfig(), lambda trial: None))

    def start(self, time):
        if not self._launched:
            return None
        trial = self._launched.popleft()
        self._say(trial, messages.Began(PROCESS))
        is_new = trial.attempt.checkpoint is None
        return trial.id, self._methods.objects.decode(trial.config) if is_new else None

    def report(self, trial_id, epoch, loss, time):
        self._clock_s = time * EPOCH_S
        trial = self.state.trials[trial_id]
        saved = None
        if self._has_checkpoints:
            saved = messages.Saved(
                checkpoint_name(trial.checkpoints_made, trial.attempts), MANIFEST
            )
        metrics = self._methods.objects.encode({"loss": loss})
        report = messages.Report(metrics, epoch, 0.0, 0.0, saved, is_last=epoch == self._max_t)
        self._say(trial, report)
        goes_on = self._answer is messages.Answer.CONTINUE
        if not goes_on:
            self._say(trial, messages.Gone())
        return goes_on

    def tick(self, time):
        """Let time pass, as a driver does between results."""
        self._clock_s = time * EPOCH_S
        self._send(events.Tick())

    def _say(self, trial, message):
        self._send(messages.AttemptMessage(trial.id, trial.attempts, message))

    def _send(self, event):
        """Handle an event, and then those that carrying out its commands leads to."""
        inbox = deque([event])
        while inbox:
            for command in self._handle(inbox.popleft()):
                match command:
                    case events.Append(entry):
                        for record in entry.records:
                            self._methods.source.observe(record, self.state)
                    case events.Reply():
                        self._answer = command.answer
                    case events.Launch(trial):
                        self._launched.append(trial)
                    case events.StoreCheckpoint(checkpoint):
                        inbox.append(events.CheckpointStored(checkpoint.key))
                    case events.Suggest(index):
                        inbox.append(self._suggest(index))

    def _handle(self, event):
        return self._controller.handle(event, self._clock_s, self._clock_s)

    def _suggest(self, index):
        methods = self._methods
        if methods.searcher:
            methods.searcher.deliver(self.state.entries)
        name = f"{index:05d}"
        suggestion = methods.source.suggest(name)
        if isinstance(suggestion, NoSuggestion):
            return events.Suggested(None, finished=suggestion is NoSuggestion.FINISHED)
        config = methods.objects.encode(suggestion.config)
        return events.Suggested(r.Created(name, name, name, config, origin=suggestion.origin))
