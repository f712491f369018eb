"""One seed's world: it starts drivers, and ends them badly, until the run is complete."""

import json
import logging
import os
import random
import secrets
from collections import Counter
from types import SimpleNamespace

import pytest

from simulator import lost_entries
from simulator.checks import JOURNAL, SET_ASIDE, Checks
from simulator.fake_bucket import FakeBucket, SimulatedPlace, Workspace
from simulator.fake_disk import FakeDisk
from simulator.fake_exports import FakeExportFiles, FakeExportProcess
from simulator.fake_lanes import FakeEvent, FakeLanes
from simulator.fake_workers import FakeWorkers
from simulator.scenario import Scenario
from simulator.user import User
from steadytune.config import ResumeConfig
from steadytune.controller.events import Begin, Interrupt
from steadytune.driver.hooks import searcher
from steadytune.driver.setup import RunSetup
from steadytune.errors import StorageError
from steadytune.search.guided import source as guided
from steadytune.storage.exports import batches, changes
from steadytune.storage.journal import base as journal_base
from steadytune.storage.journal import bucket
from steadytune.storage.run import Run
from steadytune.storage.stores import parallel
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer import sweep
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.storage.writer.folder import FolderWriter
from steadytune.worker.messages import AttemptMessage

MAX_TURNS = 20_000
SYNC_TIMEOUT_S = 100

real_move = sweep._move


class Crash(BaseException):
    pass


class PowerCut(Crash):
    """With a bucket, the loss of the driver's machine."""


class World:
    def __init__(self, scenario, faults):
        self.scenario = scenario
        self.rng = random.Random(scenario.seed)
        self.faults_left = faults
        place = "in a bucket" if scenario.is_remote else "in a folder"
        self.tally = Counter(["seeds", f"seeds under {scenario.scheduler}", f"seeds {place}"])
        self.now = 1000.0
        self.slept = 0.0
        self.store = FakeBucket(self) if scenario.is_remote else FakeDisk(self)
        self.local = Workspace(self) if scenario.is_remote else self.store
        self.exported = FakeExportFiles(self)
        self.writer = self.driver = self.lanes = self.workers = None
        self.is_overtaken = self.is_rival = False
        self.is_moving = False  # between the last look for a rival and a move to set-aside/
        self.deleted_pickles = {}
        self.checks = Checks(self)
        self.user = User(self)

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds
        self.slept += seconds

    def chance(self, kind, probability):
        """A fault that may happen any number of times."""
        happens = probability and self.rng.random() < probability
        if happens:
            self.tally[kind] += 1
        return happens

    def fault(self, kind, probability):
        """A fault of which there are only so many, so that the run can end."""
        happens = self.faults_left and self.chance(kind, probability * self.scenario.harshness)
        if happens:
            self.faults_left -= 1
        return happens

    def effect(self, between_commands=False):
        """The driver is about to change something outside itself, or just has."""
        if self.faults_left:
            self._maybe_end_the_driver()
        if between_commands:
            self.lanes.work()

    def _maybe_end_the_driver(self):
        if self.fault("driver crashes", 0.003):
            raise Crash
        # On a disk, a power cut would end the driver that is frozen too.
        if (self.scenario.is_remote or not self.is_rival) and self.fault("power cuts", 0.003):
            raise PowerCut
        if not (self.is_rival or self.is_moving) and self.fault("rival drivers", 0.004):
            self.tally["locks that kept nobody out"] += not self.scenario.is_remote
            self._let_a_rival_in()

    def write(self, key, data, is_late):
        """A worker writes a checkpoint's file."""
        assert key not in self.local.files or is_late, f"{key} is overwritten"
        self.local.files[key] = data
        if not is_late:
            self.checks.was_written(key)

    def pass_time(self, timeout, is_busy):
        self.tally["turns"] += 1
        assert self.tally["turns"] < MAX_TURNS, "the run does not end"
        self.effect(between_commands=True)
        if self.fault("signals", 0.003):
            self.driver.inbox.append(Interrupt("interrupted: SIGTERM", by_signal=True))
        self.user.maybe_ask(self.driver.state, probability=0.1)
        self.now += min(timeout, 0.02) if is_busy or self.lanes.has_work else timeout

    def run(self):
        while not self._live_once() or self.user.is_waiting:
            self.user.between_drivers()
            self._maybe_damage()
            if self.fault("dropped lines", 0.05):
                lost_entries.drop_a_line(self)
            if self.fault("shortened journals", 0.1):
                lost_entries.shorten(self)
        return self.checks.outcome(self.user.sent)

    def _live_once(self):
        """Run one driver to its end. Returns whether it completed the run."""
        self.writer = self.driver = None
        self.is_overtaken = self.store.is_down = False
        rivals = self.tally["rival drivers"]
        try:
            self.drive()
            stop = self.driver.controller.stopping
            assert not stop or stop.error is None, stop.error
            return self.driver.state.closed.complete and not self.is_overtaken
        except PowerCut:
            if self.scenario.is_remote:
                self.local = Workspace(self)
            else:
                self.checks.before_power_cut()
                self.store.cut_power(self.rng)
                self.checks.after_power_cut()
                self.exported.cut_power(self.rng, self.checks.written_state())
        except FileNotFoundError:
            raise
        except StorageError as error:
            assert self.store.is_down or self.tally["rival drivers"] > rivals, error
            if self.driver and self.scenario.is_remote:
                self.writer.keep_unsent()
        except (Crash, OSError):
            pass
        return False

    def drive(self):
        self.tally["drivers"] += 1
        self.lanes = FakeLanes(self)
        self.workers = FakeWorkers(self)
        if self.scenario.is_remote:
            store = RetryingBucket(self.store, SYNC_TIMEOUT_S, self)
            self.writer = BucketWriter(Run(store, 1), self.local, [])
            self.writer.staging = SimulatedPlace(store, self.local)
        else:
            self.writer = FolderWriter(Run(self.store, 1))
        resume = ResumeConfig(errored=self.scenario.errored)
        settings = self.scenario.settings()
        rivals = self.tally["rival drivers"]
        exports = batches.Exports(self.exported, FakeExportProcess(self, self.exported))
        setup = RunSetup(settings, self.writer, exports, resume, True)
        self._look_for_successor()
        if self.tally["rival drivers"] == rivals or self.scenario.is_remote:
            self.checks.opened(setup.state, settings)
        self.driver = setup.driver(self.workers, self.lanes, self)
        self._watch(self.driver.controller)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sweep, "_move", self._move_without_a_rival)
            patch.setattr(searcher, "threading", SimpleNamespace(Event=lambda: FakeEvent(self)))
            setup.begin(self.driver)
            self.driver.run()

    def _move_without_a_rival(self, store, key, target, confirm):
        """No store can look for a rival and move in one step: see docs/format.md."""

        def confirm_for_good():
            confirm()
            self.is_moving = True

        try:
            real_move(store, key, target, confirm_for_good)
        finally:
            self.is_moving = False

    def _let_a_rival_in(self):
        """The driver freezes, another runs on another machine, and the first one wakes."""
        names = "writer", "driver", "lanes", "workers", "local"
        frozen = {name: getattr(self, name) for name in names}
        checks = dict(vars(self.checks))
        was_down = self.store.is_down
        self.is_rival = True
        if self.scenario.is_remote:
            self.local = Workspace(self)
        self._live_once()
        vars(self).update(frozen, is_rival=False, is_overtaken=False)
        vars(self.checks).update(checks)
        self.store.is_down = was_down
        self.checks.unsynced_since = None
        if self.driver or not self.scenario.is_remote:  # or it may yet take the run back
            self._look_for_successor()

    def _look_for_successor(self):
        if self.scenario.is_remote:
            last = max(key for key in self.store.files if key.startswith(f"{JOURNAL}/"))
            header = json.loads(self.store.files[last].partition(b"\n")[0])
            self.is_overtaken = header["writer"] != self.writer.journal._writer
        elif self.writer._journal:
            self.is_overtaken = self.writer.journal._fence in self.store.files

    def _watch(self, controller):
        handle = controller.handle
        record = controller._recorder.record
        state = controller.state
        group = self.driver._group

        def checked_handle(event, *now):
            self.tally["events"] += 1
            if type(event) is Begin:
                self._look_for_successor()  # which may have come while the journal was opened
                self.checks.inherited(state)
            if group.entries:
                self.tally["events in a grouped commit"] += 1
            else:
                self.checks.after_commit(state)
            is_stale = (
                type(event) is AttemptMessage and event.attempt < state.trials[event.trial].attempts
            )
            entries = state.entries
            commands = handle(event, *now)
            assert not is_stale or state.entries == entries, "a stale attempt was heard"
            return commands

        def checked_record(new):
            self.checks.before_record(new, state)
            self.tally[f"records: {type(new).__name__}"] += 1
            record(new)

        controller.handle = checked_handle
        controller._recorder.record = checked_record

    def _maybe_damage(self):
        """Spoil a checkpoint while no driver runs."""
        files = [key for key in self.store.files if key.endswith("/a")]
        files = [key for key in files if key not in self.checks.orphans and SET_ASIDE not in key]
        if files and self.fault("damaged checkpoints", 0.1):
            file = self.rng.choice(files)
            self.checks.damaged.add(file.rpartition("/")[0])
            self.store.files[file] = self.store.durable.files[file] = b"[0, 1]"


def _has_changed_places(world):
    """A held trial that loses its checkpoint comes to its rungs again, now after later trials."""
    return world.scenario.scheduler == "promoting asha" and world.tally["records: Lost"]


def simulate(seed):
    """Run one seed, and count what happened. A failure names the seed."""
    scenario = Scenario(seed)
    # Ids and tokens decide the order of keys and the lengths of lines, and so where faults fall.
    tokens = random.Random(f"tokens {seed}")
    logging.disable(logging.WARNING)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(secrets, "token_bytes", tokens.randbytes)
            patch.setattr(os, "urandom", tokens.randbytes)
            patch.setattr(os, "getpid", lambda: 1)
            patch.setattr(journal_base, "SEGMENT_BYTES", 4_000)
            patch.setattr(bucket, "MERGE_COUNTS", (3, 7))
            patch.setattr(parallel, "WIDTH", 1)
            patch.setattr(batches, "_HEAVY_ROWS", 20)
            patch.setattr(changes, "_FULL_TRIALS", 3)
            patch.setattr(guided, "_MOST_RANKED", 10)
            world = World(scenario, scenario.faults)
            outcome = world.run()
            if scenario.is_serial and not _has_changed_places(world):
                assert outcome == World(scenario, 0).run(), "faults changed what was decided"
    except Exception as error:
        error.add_note(f"Seed {seed} failed. Repeat it with: make soak SEEDS=1 FIRST={seed}")
        error.add_note(repr(scenario))
        raise
    finally:
        logging.disable(logging.NOTSET)
    return +world.tally
