"""One seed's world: it starts drivers, and ends them badly, until the run is complete."""

import logging
import random
from collections import Counter
from unittest import mock

from simulator.checks import Checks
from simulator.fake_disk import FakeDisk
from simulator.fake_lanes import FakeLanes
from simulator.fake_workers import FakeWorkers
from simulator.scenario import Scenario
from steadytune.assembly import Assembly
from steadytune.config import ResumeConfig
from steadytune.engine.events import Interrupt
from steadytune.storage import journal
from steadytune.storage.run import Run
from steadytune.storage.site import DiskSite
from steadytune.worker.messages import Mail

MAX_TURNS = 20_000


class Crash(BaseException):
    pass


class PowerCut(Crash):
    pass


class NoExports:
    is_far_behind = False

    def __getattr__(self, name):
        return lambda *arguments: None


class World:
    def __init__(self, scenario, faults):
        self.scenario = scenario
        self.rng = random.Random(scenario.seed)
        self.faults_left = faults
        self.tally = Counter({"seeds": 1, f"seeds under {scenario.scheduler}": 1})
        self.now = 1000.0
        self.store = self.local = FakeDisk(self)
        self.checks = Checks(self)

    def time(self):
        return self.now

    monotonic = time

    def fault(self, kind, chance):
        if self.faults_left and self.rng.random() < chance * self.scenario.harshness:
            self.faults_left -= 1
            self.tally[kind] += 1
            return True
        return False

    def effect(self, between_commands=False):
        """The driver is about to change something outside itself, or just has."""
        if self.fault("driver crashes", 0.003):
            raise Crash
        if self.fault("power cuts", 0.003):
            raise PowerCut
        if between_commands:
            self.lanes.work()

    def write(self, key, data, is_late):
        """A worker writes a checkpoint's file."""
        assert key not in self.local.files or is_late, f"{key} is overwritten"
        self.local.files[key] = data
        if not is_late:
            self.checks.damaged.discard(key.rpartition("/")[0])

    def pass_time(self, timeout, is_busy):
        self.tally["turns"] += 1
        assert self.tally["turns"] < MAX_TURNS, "the run does not end"
        self.effect(between_commands=True)
        if self.fault("signals", 0.003):
            self.driver.inbox.append(Interrupt("interrupted: SIGTERM", by_signal=True))
        self.now += min(timeout, 0.02) if is_busy or self.lanes.has_work else timeout

    def run(self):
        while True:
            try:
                self._drive()
                if self.driver.state.closed.complete:
                    return self.checks.outcome()
                stop = self.driver.controller.stopping
                assert stop.error is None, stop.error
            except PowerCut:
                self.checks.before_power_cut()
                self.store.cut_power(self.rng)
                self.checks.after_power_cut()
            except (Crash, OSError) as error:
                assert not isinstance(error, FileNotFoundError), error
            self._maybe_damage()

    def _drive(self):
        self.tally["drivers"] += 1
        self.lanes, self.workers = FakeLanes(self), FakeWorkers(self)
        resume = ResumeConfig(errored=self.scenario.errored)
        assembly = Assembly(
            self.scenario.plan(), DiskSite(Run(self.store, 1)), NoExports(), resume, True
        )
        self.checks.opened(assembly.state)
        self.driver = assembly.driver(self.workers, self.lanes, self)
        self._watch(self.driver.controller)
        assembly.begin(self.driver)
        self.driver.run()

    def _watch(self, controller):
        handle, record, state = controller.handle, controller._ledger.record, controller.state

        def checked_handle(event, *now):
            self.tally["events"] += 1
            self.checks.after_step(state)
            is_stale = type(event) is Mail and event.attempt < state.trials[event.trial].attempts
            entries = state.entries
            commands = handle(event, *now)
            assert not is_stale or state.entries == entries, "a stale attempt was heard"
            return commands

        def checked_record(new):
            self.checks.before_record(new, state)
            self.tally[f"records: {type(new).__name__}"] += 1
            record(new)

        controller.handle, controller._ledger.record = checked_handle, checked_record

    def _maybe_damage(self):
        """Spoil a checkpoint while no driver runs."""
        files = [key for key in self.store.files if key.endswith("/a")]
        if files and self.fault("damaged checkpoints", 0.1):
            file = self.rng.choice(files)
            self.checks.damaged.add(file.rpartition("/")[0])
            self.store.files[file] = self.store.durable.files[file] = b"[0, 1]"


def simulate(seed):
    """Run one seed, and count what happened. A failure names the seed."""
    scenario = Scenario(seed)
    logging.disable(logging.WARNING)
    try:
        with mock.patch.object(journal, "SEGMENT_BYTES", 4_000):
            world = World(scenario, scenario.faults)
            outcome = world.run()
            if scenario.is_serial:
                assert outcome == World(scenario, 0).run(), "faults changed what was decided"
    except Exception as error:
        error.add_note(f"Seed {seed} failed. Repeat it with: make soak SEEDS=1 FIRST={seed}")
        error.add_note(repr(scenario))
        raise
    finally:
        logging.disable(logging.NOTSET)
    return world.tally
