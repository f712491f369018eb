"""The promises, checked from outside: against the stored bytes and what the workers were told."""

import functools
import json
import math
import pickle
from collections import Counter

import msgspec

from simulator.fake_disk import Files
from simulator.fake_workers import weights_after
from steadytune.driver.lanes import Lane
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.fold import fold
from steadytune.experiment.history import Histories
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState
from steadytune.storage.journal.format import seal, segment_key
from steadytune.storage.manifest import digest

JOURNAL = "runs/0001/journal"
SET_ASIDE = "runs/0001/set-aside/"
MAILBOX = "runs/0001/mailbox/"
decode = msgspec.json.Decoder(r.Entry).decode


@functools.lru_cache(1024)
def digest_of(data):
    return digest([data])


class Follower:
    """Folds the lines of a journal as they are written."""

    def __init__(self, files, observers=()):
        self._files = files
        self._observers = observers
        self._state = RunState()
        self._segment = 1
        self._offset = 0

    def state(self):
        files = self._files.files
        while data := files.get(segment_key(JOURNAL, self._segment)):
            self._offset = self._offset or data.index(b"\n") + 1
            following = files.get(segment_key(JOURNAL, self._segment + 1))
            if following:  # whose header leaves out what an overtaken driver went on to write
                data = data[: json.loads(following.partition(b"\n")[0])["previous"]]
            while (end := data.find(b"\n", self._offset)) > 0 and 0 not in data[self._offset : end]:
                fold([decode(data[self._offset : end])], self._observers, self._state)
                self._offset = end + 1
            if not following:
                break
            self._segment = self._segment + 1
            self._offset = 0
        return self._state


def worth(step, mode):
    score = step.number("score")
    if math.isnan(score):
        return -math.inf
    return score if mode == "max" else -score


def reported(step):
    """A result without what the callback adds."""
    return {name: value for name, value in step.metrics.items() if name != "doubled"}


def suggested(state):
    """The trials that the search has made."""
    made = (trial.created for trial in state.trials.values())
    return [created for created in made if not created.replaces and not is_added(created)]


def needed(state, scenario):
    """What retention must keep, worked out the slow way."""
    mode = scenario.mode
    keep = set()
    ended = [trial for trial in state.listed() if trial.status is Status.TERMINATED]

    def standing(trial):
        counts = trial.last and scenario.is_feasible(trial.last)
        return -worth(trial.last, mode) if counts else math.inf, trial.index

    ended.sort(key=standing)
    losers = ended[scenario.keep_best_trials :] if scenario.keep_best_trials is not None else []
    if scenario.keep_best_trials is not None:
        replaced = [t for t in state.trials.values() if t.cause is Cause.REPLACED]
        losers += [trial for trial in replaced if trial.status is Status.TERMINATED]
    for view in (state.checkpoints, {k: c for k, c in state.checkpoints.items() if c.stored}):
        scored = [c for c in view.values() if worth(c.step, mode) > -math.inf]
        scored = [c for c in scored if scenario.is_feasible(c.step)]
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


def unless_overtaken(check):
    """What a driver believes after it was taken over counts for nothing. What it deletes does."""

    @functools.wraps(check)
    def checked(self, *arguments):
        return None if self.world.is_overtaken else check(self, *arguments)

    return checked


class Checks:
    def __init__(self, world):
        self.world = world
        self.damaged = set()  # checkpoints that the world itself spoilt
        self.orphans = {}  # the bytes of files that only a journal's lost entries owned, by name
        self._durable = Follower(world.store.durable)
        self.start_over(world.store)

    def start_over(self, written):
        """Read the journal from its beginning, as after a power cut."""
        self._points = {}  # by trial: the checkpoints that it may start from, in order
        self._ended = set()
        self._lost = set()
        self._answered = set()
        self._paused = set()  # by the user
        self._attempts = set()  # all that were ever recorded, as trial and number,
        self._results = set()  # and their results, with the iteration too
        self.unsynced_since = None
        self._compared_at = None  # how many entries there were when states were last compared
        self._histories = Histories()
        self._written = Follower(written, [self, self._histories])

    def written_state(self):
        return self._written.state()

    def is_damaged(self, file):
        return file.rpartition("/")[0] in self.damaged

    def observe(self, record, state):
        if type(record) in (r.Staged, r.Cloned):
            self._points.setdefault(record.trial, []).append(record.checkpoint)
        elif type(record) is r.Lost:
            assert record.checkpoint in self.damaged, f"{record.checkpoint} was lost"
            self._lost.add(record.checkpoint)
        elif type(record) is r.Settled and state.trials[record.trial].status is Status.TERMINATED:
            self._ended.add(record.trial)
        elif type(record) is r.Steered:
            self._answered_in = state.entries
            self._check_answer(record)
        elif type(record) is r.Decided and record.status in (Status.TERMINATED, Status.ERROR):
            self._paused.discard(record.trial)
        elif type(record) is r.Decided and record.cause is Cause.YIELDED:
            trial = state.trials[record.trial]
            is_asked = trial.id in self._paused and trial.attempt and state.requests
            is_repeat = is_asked and self._answered_in == state.entries
            assert not is_asked or is_repeat or trial.is_saved, "a pause loses work"
        elif type(record) is r.Closed and record.reason.startswith("only trials that were paused"):
            assert state.unfinished == len(self._paused), "a paused trial blocked the others"
        elif type(record) is r.Started:
            assert record.trial not in self._paused, "a paused trial was started"
            self._attempts.add((record.trial, record.attempt))
        elif type(record) is r.Reported:
            self._results.add((record.trial, state.trials[record.trial].attempts, record.iteration))
        elif type(record) is r.Amended:
            last = self._histories.steps[record.trial][-1]
            assert record.metrics["doubled"] == 2 * last.metrics["weights"], "amended amiss"

    def _check_answer(self, answer):
        assert answer.request not in self._answered, "a request was applied twice"
        self._answered.add(answer.request)
        if answer.is_applied and answer.verb == "pause":
            self._paused.add(answer.trial)
        elif answer.is_applied and answer.verb == "resume":
            self._paused.remove(answer.trial)

    def before_record(self, record, state):
        if type(record) is r.Released:
            assert record.checkpoint not in needed(state, self.world.scenario), record

    def is_whole(self, checkpoint, files, folder=None):
        for name, expected in checkpoint.manifest.files.items():
            if digest_of(files.get(f"{folder or checkpoint.key}/{name}", b"")) != expected:
                return False
        return True

    def _is_there(self, checkpoint):
        world = self.world
        return self.is_whole(checkpoint, world.store.durable.files) or (
            not checkpoint.stored and self.is_whole(checkpoint, world.local.files)
        )

    @unless_overtaken
    def after_commit(self, state):
        if state.entries != self._compared_at:  # To compare whole states is slow.
            self._compared_at = state.entries
            assert self._written.state() == state, "the replayed state differs from the live one"
        world = self.world
        for checkpoint in state.checkpoints.values():
            is_whole = checkpoint.key in self.damaged or self._is_there(checkpoint)
            place = "durable" if checkpoint.stored else "there"
            assert is_whole, f"{checkpoint.key} is needed, and is not {place}"
        if world.writer.journal.is_synced or world.lanes.is_busy(Lane.JOURNAL):
            self.unsynced_since = None
        elif not world.driver.controller.is_done:
            now = world.now - world.slept
            self.unsynced_since = self.unsynced_since or now
            lag = 2 if world.scenario.is_remote else 1
            assert now - self.unsynced_since < lag, "an entry is not on its way to the store"

    def was_written(self, file):
        world = self.world
        if world.is_overtaken and not world.scenario.is_remote:
            world.store.late.add(file)
        elif not world.scenario.is_remote:  # a power cut may free a name for use again
            self.damaged.discard(file.rpartition("/")[0])
        elif not world.tally["zombie workers"]:
            staged = {k: v for k, v in world.local.files.items() if k.count("/") == 2}
            is_alone = len({key.rpartition("/")[0] for key in staged}) == 1
            size = sum(len(data) for key, data in staged.items() if "/checkpoint_" in key)
            assert is_alone or size <= world.scenario.max_staged_bytes, "staging is over its bound"

    @unless_overtaken
    def opened(self, state, settings):
        world = self.world
        self.unsynced_since = None
        if world.scenario.is_remote:
            # What is written is what the bucket has, and what this driver has yet to flush.
            written = Files()
            journal = world.writer.journal
            written.files = dict(world.store.files)
            key = segment_key(JOURNAL, journal._segment)
            append = journal.append

            def tapped_append(*entries):
                append(*entries)
                written.files[key] += b"".join(map(seal, entries))

            journal.append = tapped_append
            self.start_over(written)
        assert state == self._written.state(), "opening lost something that was written"
        if world.scenario.has_searcher:
            made = [created.trial for created in suggested(state)]
            assert settings.search.suggested == made, "the searcher lost count"
        for callback in settings.callbacks:
            snapshot = state.snapshots.get("callback.AmendingCallback.0")
            saved = pickle.loads(world.store.files[snapshot.key])["results"] if snapshot else 0
            assert callback.results == saved, "a callback lost its state"

    @unless_overtaken
    def inherited(self, state):
        """A checkpoint that awaited upload goes with its machine, or with an unflushed release."""
        if self.world.scenario.is_remote:
            self.damaged.update(k for k, c in state.staged.items() if not self._is_there(c))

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
        self._durable = Follower(self.world.store.durable)
        self.start_over(self.world.store)
        assert self._written.state().entries >= self._must_survive

    def after_lost_entries(self, whole):
        """The journal is now shorter than it was when its state was `whole`."""
        store = self.world.store
        self._durable = Follower(store.durable)
        self.start_over(store)
        state = self._written.state()
        known = {key for points in self._points.values() for key in points}
        for key in known:
            if key not in state.checkpoints or not self._is_there(state.checkpoints[key]):
                self.damaged.add(key)
        for name in store.below(whole.checkpoints.keys() - known):
            self.orphans[name] = store.files[name]

    def _keeps_orphans(self):
        files = self.world.store.files
        aside = {
            (name.split("/", 4)[4], data)
            for name, data in files.items()
            if name.startswith(SET_ASIDE)
        }
        lost = [name for name, data in self.orphans.items() if (name, data) not in aside]
        assert not lost, f"{lost}: deleted, though a newer journal owned it"

    def may_set_aside(self, file):
        key = file.rpartition("/")[0]
        assert key not in self._written.state().checkpoints, f"{key}: set aside while needed"

    def may_delete(self, file):
        key = file.rpartition("/")[0]
        durable = self._durable.state()
        assert key not in durable.checkpoints, f"{key}: deleted before its record"
        if file.startswith(MAILBOX):
            request = file.removeprefix(MAILBOX).removesuffix(".json")
            assert request in durable.requests, f"{file}: deleted before its record"
        pickles = [durable.opened.definition, *(each.key for each in durable.snapshots.values())]
        assert file not in pickles, f"{file}: deleted while needed"
        if "/pickles/" in file and file in self.world.store.files:
            self.world.deleted_pickles[file] = self.world.store.files[file]
        if not self.world.is_overtaken:
            assert key not in self._written.state().checkpoints, f"{key}: deleted while needed"
            self._is_unread(key)

    @unless_overtaken
    def may_discard(self, file):
        key = file.rpartition("/")[0]
        checkpoint = self._written.state().staged.get(key)
        if checkpoint:
            is_uploaded = self.is_whole(checkpoint, self.world.store.files)
            is_anothers = not self.world.writer._is_ours(self.world.driver.state)
            assert is_uploaded or is_anothers or key in self.damaged, (
                f"{key}: discarded while needed"
            )
        self._is_unread(key)

    def _is_unread(self, key):
        for worker in self.world.workers.alive.values():
            assert worker.start.checkpoint != key, f"{key}: deleted while a trial reads it"

    def may_start(self, start):
        if not self.world.scenario.is_remote:
            self._written.state()
            assert (start.trial, start.attempt) in self._attempts, "launched before its record"
        self._may_start_now(start)

    @unless_overtaken
    def _may_start_now(self, start):
        state = (self._durable if self.world.scenario.is_remote else self._written).state()
        trial = state.trials.get(start.trial)
        assert trial and trial.attempts == start.attempt, "launched before its record"
        assert start.trial not in self._ended, "a finished trial reruns"
        kept = self._written.state().checkpoints
        key = trial.attempt.checkpoint
        points = self._points.get(start.trial, [None])
        if points[-1] in self._lost:
            points = [None, *(key for key in points if key in kept)]
        assert key == points[-1], "work was thrown away"
        assert (key is None) == (start.checkpoint is None)
        assert key is None or kept[key].stored

    @unless_overtaken
    def can_read(self, start):
        state = self._written.state()
        checkpoint = state.checkpoints[state.trials[start.trial].attempt.checkpoint]
        is_whole = self.is_whole(checkpoint, self.world.local.files, start.checkpoint)
        assert is_whole, f"{checkpoint.key} was handed out damaged"

    def was_acknowledged(self, trial_id, attempt, report):
        if not self.world.scenario.is_remote:  # where this holds for an overtaken driver too
            self._written.state()
            assert (trial_id, attempt, report.iteration) in self._results, "reply before record"
        self._is_last_result(trial_id, attempt, report)

    @unless_overtaken
    def _is_last_result(self, trial_id, attempt, report):
        is_blocking = report.checkpoint and self.world.scenario.upload == "blocking"
        state = (self._durable if is_blocking else self._written).state()
        last = state.trials[trial_id].last
        is_kept = last and (last.attempt.number, reported(last)) == (attempt, report.metrics)
        assert is_kept, "reply before record"
        if report.checkpoint:
            key = state.trials[trial_id].restore_point.checkpoint
            assert key.endswith(report.checkpoint.name)
            assert state.checkpoints[key].stored or not is_blocking

    def outcome(self, sent):
        """Check the finished run, and return what a run without faults could be compared with."""
        scenario = self.world.scenario
        state = self._written.state()
        assert state.closed.complete and state == self._durable.state()
        self._check_requests(state, sent)
        if scenario.skip_duplicates or scenario.repeats > 1:
            self._check_configs(state)
        assert set(state.checkpoints) == needed(state, scenario), "retention kept too much"
        wanted = {
            f"{key}/{name}" for key, c in state.checkpoints.items() for name in c.manifest.files
        }
        wanted |= {state.opened.definition, *(each.key for each in state.snapshots.values())}
        store = self.world.store
        garbage = {key for key in store.files if not key.startswith((JOURNAL, SET_ASIDE))} - wanted
        garbage -= store.late  # which no driver can be sure to sweep
        assert not garbage, f"garbage is left: {garbage}"
        self._keeps_orphans()
        self.world.exported.check(state, self._histories.steps)
        if scenario.has_searcher:
            numbers = [created.config["number"] for created in suggested(state)]
            assert numbers == list(range(1, len(numbers) + 1)), "the searcher lost count"
        for trial in state.listed():
            self._check_history(trial, self._histories.steps[trial.id])
        return [(t.config, t.cause, t.length, reported(t.last)) for t in state.listed() if t.last]

    def _check_requests(self, state, sent):
        """Each was answered, and the run has the trials that the script and the user asked for."""
        scenario = self.world.scenario
        if not self.world.tally["shortened journals"]:
            assert state.requests.keys() == sent.keys(), "a request was lost"
        samples = scenario.trials
        added = 0
        for answer in state.requests.values():
            self.world.tally[f"requests: {answer.verb if answer.is_applied else 'refused'}"] += 1
            if answer.is_applied and answer.verb == "set":
                samples = sent[answer.request].values.get("num_samples", samples)
            added += answer.is_applied and answer.verb == "add"
        assert len(state.listed()) == (samples + added) * scenario.repeats

    def _check_configs(self, state):
        scenario = self.world.scenario
        counts = Counter(trial.config["x"] for trial in state.listed()).values()
        assert not any(count % scenario.repeats for count in counts), "a config lacks a repeat"
        assert not scenario.skip_duplicates or len(counts) == scenario.trials, "a config ran twice"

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
