"""Writes a run's journal with no driver and no workers, for tests of what reads it."""

import weakref
from pathlib import Path

from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.fold import fold
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.retention import unneeded
from steadytune.experiment.values import encode_metrics, flatten
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.manifest import survey
from steadytune.storage.run import Run
from steadytune.storage.stores.folder import Folder


def failure_of(error):
    """The `Failure` that a worker would send for this exception."""
    classes = tuple(f"{cls.__module__}:{cls.__qualname__}" for cls in type(error).__mro__)
    summary = f"{type(error).__name__}: {error}"
    return r.Failure(r.Fault.EXCEPTION, summary, f"Traceback:\n  in train\n{summary}", classes)


class RunBuilder:
    """Plays the driver: each method writes the records that a driver would.

    `settings` are fields of `Opened`, and an existing run is resumed. Time stands still unless a
    test sets `elapsed`. Whatever is added to `observers`, such as a display, sees each record.

        writer = RunBuilder(tmp_path, metric="score", mode="max")
        writer.trial([0.5, 0.9], {"lr": 0.1}, save=True)
        results = steadytune.load(tmp_path)
    """

    def __init__(self, path, number=1, **settings):
        self.run = Run(Folder(path), number)
        self.objects = Objects(self.run.read_object)
        self.observers = []
        reader = self.run.reader()
        self.state = fold(reader.entries())
        self.elapsed = self.state.elapsed
        self._journal = FolderJournal(self.run.store, reader, lambda: list(reader.entries()))
        weakref.finalize(self, self._journal.close)
        driver = r.Process("host", 1)
        self.write(r.Opened("abc", driver, version="0", trainable="train", seed=0, **settings))

    def write(self, *records):
        """Append the records as one entry, and fold it into `state`."""
        entry = r.Entry(1_700_000_000 + self.elapsed, self.elapsed, list(records))
        self._journal.append(entry)
        fold([entry], state=self.state)
        for record in records:
            for observer in self.observers:
                observer.observe(record, self.state)

    def create(self, config=None, name=None):
        """Make a pending trial, and return its id. Every value of its config counts as searched."""
        trial = f"r{self.run.number}_{len(self.state.trials):05d}"
        config = config or {}
        encoded = self.objects.encode(config)
        varied = self.objects.encode(flatten(config))
        self.write(r.Created(trial, name or f"train_{trial}", f"train_{trial}", encoded, varied))
        return trial

    def start(self, trial):
        state = self.state.trials[trial]
        self.write(r.Started(trial, state.attempts + 1, state.restore_point.checkpoint))
        return trial

    def report(self, trial, metrics, save=False):
        """One result. A saved checkpoint holds the file `step`, with the iteration."""
        state = self.state.trials[trial]
        last = state.last
        is_first = last is None or last.attempt is not state.attempt
        iteration = (state.attempt.iteration if is_first else last.iteration) + 1
        records = [r.Reported(trial, encode_metrics(metrics), iteration, 1.0, float(iteration))]
        if save:
            name = checkpoint_name(state.checkpoints_made, state.attempts)
            key = f"{state.created.folder}/{name}"
            folder = Path(self.run.store.locate(key))
            folder.mkdir(parents=True)
            (folder / "step").write_text(str(iteration))
            records += [r.Staged(trial, key, survey(folder)), r.Stored(trial, key)]
        self.write(*records)
        if save:
            self._release()

    def _release(self):
        """Delete the checkpoints that the run's retention does not keep."""
        for trial in self.state.trials.values():
            for key in unneeded(self.state, trial):
                self.write(r.Released(trial.id, key))
                self.run.store.delete([key])

    def clone(self, trial, donor, config):
        """Start a running trial again from its donor's latest checkpoint, with a new config."""
        giver = self.state.trials[donor]
        changes = {name: [giver.config[name], value] for name, value in config.items()}
        self.end(trial, Status.PAUSED, Cause.YIELDED, "cloning")
        key = giver.latest_checkpoint.key
        self.write(r.Cloned(trial, donor, key, giver.config | config, changes))
        self.start(trial)

    def end(self, trial, status=Status.TERMINATED, cause=Cause.COMPLETED, reason="completed"):
        """Decide on a trial, end its attempt if it has one, and settle it."""
        exited = [r.Exited(trial)] if trial in self.state.running else []
        self.write(r.Decided(trial, status, cause, reason), *exited, r.Settled(trial))
        if self.state.checkpoints:
            self._release()

    def fail(self, trial, error, retry=False):
        """Fail a trial with an exception or a `Failure`. A retry rewinds it to its checkpoint."""
        failure = error if isinstance(error, r.Failure) else failure_of(error)
        self.write(r.Failed(trial, failure))
        if retry:
            self.end(trial, Status.PENDING, Cause.RETRY, "waiting to retry")
            self.write(r.Rewound(trial, self.state.trials[trial].restore_point.length))
        else:
            self.end(trial, Status.ERROR, Cause.FAILED, failure.summary)

    def trial(self, scores, config=None, save=False, error=None, name=None):
        """A whole trial. Each of `scores` is a result, or a number to report as "score"."""
        trial = self.start(self.create(config, name))
        for score in scores:
            self.report(trial, score if isinstance(score, dict) else {"score": score}, save)
        if error is None:
            self.end(trial)
        else:
            self.fail(trial, error)
        return trial

    def close(self, reason="completed", complete=True):
        self.write(r.Closed(reason, complete))
