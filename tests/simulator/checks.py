"""The promises, checked from outside: against the stored bytes and what the workers were told."""

import json
import math

import msgspec

from simulator.fake_workers import weights_after
from steadytune.engine.lanes import Lane
from steadytune.experiment import records as r
from steadytune.experiment.history import Histories
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, fold
from steadytune.storage.journal import segment_key
from steadytune.storage.manifest import checkpoint_name, digest

JOURNAL = "runs/0001/journal"
decode = msgspec.json.Decoder(r.Entry).decode


class Follower:
    """Folds the lines of a journal as they are written."""

    def __init__(self, files, observers=()):
        self._files, self._observers = files, observers
        self._state, self._segment, self._offset = RunState(), 1, 0

    def state(self):
        files = self._files.files
        while data := files.get(segment_key(JOURNAL, self._segment)):
            self._offset = self._offset or data.index(b"\n") + 1
            while (end := data.find(b"\n", self._offset)) > 0 and 0 not in data[self._offset : end]:
                fold([decode(data[self._offset : end])], self._observers, self._state)
                self._offset = end + 1
            if segment_key(JOURNAL, self._segment + 1) not in files:
                break
            self._segment, self._offset = self._segment + 1, 0
        return self._state


def worth(step, mode):
    score = step.number("score")
    return -math.inf if math.isnan(score) else score if mode == "max" else -score


def needed(state, scenario):
    """What retention must keep, worked out the slow way."""
    mode, keep = scenario.mode, set()
    ended = [trial for trial in state.listed() if trial.status is Status.TERMINATED]
    ended.sort(key=lambda t: (-worth(t.last, mode) if t.last else math.inf, t.index))
    losers = ended[scenario.keep_best_trials :] if scenario.keep_best_trials is not None else []
    if scenario.keep_best_trials is not None:
        replaced = [t for t in state.trials.values() if t.cause is Cause.REPLACED]
        losers += [trial for trial in replaced if trial.status is Status.TERMINATED]
    for view in (state.checkpoints, {k: c for k, c in state.checkpoints.items() if c.stored}):
        scored = [c for c in view.values() if worth(c.step, mode) > -math.inf]
        scored.sort(key=lambda c: (worth(c.step, mode), -state.trials[c.trial].index, c.number))
        keep.update(c.key for c in scored[-1:])
        for trial in state.trials.values():
            if trial.attempt:
                keep.add(trial.attempt.checkpoint)
            if trial.status is not Status.TERMINATED:
                keep.update([key for key in trial.points if key in view][-1:])
            if not any(trial is loser for loser in losers):
                own = [c for c in view.values() if c.trial == trial.id]
                keep.update(c.key for c in own[-1:])
                if scenario.is_scored:
                    own.sort(key=lambda c: worth(c.step, mode))
                keep.update(c.key for c in own[-(scenario.num_to_keep or 0) :])
    return keep - {None}


class Checks:
    def __init__(self, world):
        self.world = world
        self.damaged = set()  # checkpoints that the world itself spoilt
        self.start_over()

    def start_over(self):
        """Read the journal from its beginning, as after a power cut."""
        self._points = {}  # by trial: the checkpoints that it may start from, in order
        self._ended, self._lost = set(), set()
        self.unsynced_since = None
        self._histories = Histories()
        self._written = Follower(self.world.store, [self, self._histories])
        self._durable = Follower(self.world.store.durable)

    def observe(self, record, state):
        if type(record) in (r.Staged, r.Cloned):
            self._points.setdefault(record.trial, []).append(record.checkpoint)
        elif type(record) is r.Lost:
            assert record.checkpoint in self.damaged, f"{record.checkpoint} was lost"
            self._lost.add(record.checkpoint)
        elif type(record) is r.Settled and state.trials[record.trial].status is Status.TERMINATED:
            self._ended.add(record.trial)

    def before_record(self, record, state):
        if type(record) is r.Released:
            assert record.checkpoint not in needed(state, self.world.scenario), record

    def is_whole(self, checkpoint, files):
        return all(
            digest([files.get(f"{checkpoint.key}/{name}", b"")]) == expected
            for name, expected in checkpoint.manifest.files.items()
        )

    def after_step(self, state):
        assert self._written.state() == state, "the replayed state differs from the live one"
        world = self.world
        for checkpoint in state.checkpoints.values():
            files = world.store.durable.files if checkpoint.stored else world.local.files
            is_whole = checkpoint.key in self.damaged or self.is_whole(checkpoint, files)
            place = "durable" if checkpoint.stored else "there"
            assert is_whole, f"{checkpoint.key} is needed, and is not {place}"
        if world.driver.site.journal.is_synced or world.lanes.is_busy(Lane.JOURNAL):
            self.unsynced_since = None
        elif not world.driver.controller.is_done:
            self.unsynced_since = self.unsynced_since or world.now
            assert world.now - self.unsynced_since < 1, "an entry is not on its way to the disk"

    def opened(self, state):
        self.unsynced_since = None
        assert state == self._written.state(), "opening lost something that was written"

    def before_power_cut(self):
        durable = self._durable.state()
        self._must_survive = durable.entries
        files = self.world.store.durable.files
        for checkpoint in self._written.state().checkpoints.values():
            if not checkpoint.stored and not self.is_whole(checkpoint, files):
                self.damaged.add(checkpoint.key)
        # What is released, but perhaps not durably, may be staged again after the cut.
        for points in self._points.values():
            self.damaged.update(key for key in points if f"{key}/b" not in files)

    def after_power_cut(self):
        self.start_over()
        assert self._written.state().entries >= self._must_survive

    def may_delete(self, file):
        key = file.rpartition("/")[0]
        assert key not in self._durable.state().checkpoints, f"{key}: deleted before its record"
        assert key not in self._written.state().checkpoints, f"{key}: deleted while needed"
        for worker in self.world.workers.alive.values():
            assert worker.start.checkpoint != key, f"{key}: deleted while a trial reads it"

    def may_start(self, start):
        trial = self._written.state().trials.get(start.trial)
        assert trial and trial.attempts == start.attempt, "launched before its record"
        assert start.trial not in self._ended, "a finished trial reruns"
        kept = self._written.state().checkpoints
        points = self._points.get(start.trial, [None])
        if points[-1] in self._lost:
            points = [None, *(key for key in points if key in kept)]
        assert start.checkpoint == points[-1], "work was thrown away"
        assert start.checkpoint is None or kept[start.checkpoint].stored

    def can_read(self, key):
        checkpoint = self._written.state().checkpoints[key]
        assert self.is_whole(checkpoint, self.world.local.files), f"{key} was handed out damaged"

    def was_acknowledged(self, trial_id, attempt, report):
        trial = self._written.state().trials[trial_id]
        last = trial.last
        assert last and (last.attempt.number, last.metrics) == (attempt, report.metrics), (
            "reply before record"
        )
        if report.checkpoint:
            assert trial.restore_point.checkpoint.endswith(report.checkpoint.name)

    def outcome(self):
        """Check the finished run, and return what a run without faults could be compared with."""
        scenario, state = self.world.scenario, self._written.state()
        assert state.closed.complete and state == self._durable.state()
        assert len(state.listed()) == scenario.trials
        assert set(state.checkpoints) == needed(state, scenario), "retention kept too much"
        wanted = {
            f"{key}/{name}" for key, c in state.checkpoints.items() for name in c.manifest.files
        }
        wanted |= {state.opened.definition, *(each.key for each in state.snapshots.values())}
        garbage = {key for key in self.world.store.files if not key.startswith(JOURNAL)} - wanted
        assert not garbage, f"garbage is left: {garbage}"
        for trial in state.listed():
            self._check_history(trial, self._histories.steps[trial.id])
        return [(t.config, t.cause, t.length, t.last.metrics) for t in state.listed() if t.last]

    def _check_history(self, trial, steps):
        scenario = self.world.scenario
        assert trial.status is Status.TERMINATED or scenario.max_failures >= 0
        assert trial.status in (Status.TERMINATED, Status.ERROR)
        clones = {clone.length: clone.donor_step for clone in trial.clones}
        before = None
        for length, step in enumerate(steps):
            before = clones.get(length, before)
            iteration, weights = (before.iteration, before.metrics["weights"]) if before else (0, 0)
            x = step.attempt.config["x"]
            assert step.iteration == iteration + 1, "an iteration repeats or is skipped"
            assert step.metrics["weights"] == weights_after(weights, iteration + 1, x)
            before = step
        if trial.cause is Cause.COMPLETED and not trial.clones:
            assert len(steps) == scenario.steps_of(trial.config["x"])
        if trial.cause is Cause.LIMIT and scenario.stop in ("dict", "count", "own") and not clones:
            assert len(steps) == max(1, scenario.steps - 1)
        for checkpoint in trial.checkpoints.values():
            if checkpoint.key not in self.damaged:
                saved = json.loads(self.world.store.files[f"{checkpoint.key}/a"])
                assert saved == [checkpoint.step.iteration, checkpoint.step.metrics["weights"]]
                name = checkpoint_name(checkpoint.number, checkpoint.step.attempt.number)
                assert checkpoint.key.endswith(name)
