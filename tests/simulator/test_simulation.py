import itertools
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulator.scenario import AmendingCallback, Scenario
from simulator.world import World, simulate
from steadytune.controller.events import Append
from steadytune.controller.live_attempts import LiveAttempts
from steadytune.controller.recorder import Recorder
from steadytune.controller.steering import Steering
from steadytune.driver.group_commit import GroupCommit
from steadytune.driver.loop import Driver
from steadytune.driver.requests import RequestReader
from steadytune.driver.setup import RunSetup
from steadytune.experiment.state import TrialState
from steadytune.search.bohb import TuneBOHB
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.storage.exports import batches
from steadytune.storage.exports.rebuild import Rebuild
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.plugin_state import PluginState
from steadytune.storage.writer.folder import FolderWriter
from steadytune.storage.writer.leftovers import Leftovers, PostponedGarbage

FAULTS = [
    *("driver crashes", "power cuts", "signals", "failed writes", "torn writes"),
    *("worker deaths", "hung workers", "exceptions", "late messages", "repeated messages"),
    *("damaged checkpoints", "records: Lost", "records: Rewound", "records: Released"),
    *("records: Cloned", "records: Noted", "records: Snapshot"),
    *("failed requests", "lost replies", "conflicts", "outages past the timeout", "rival drivers"),
    *("locks that kept nobody out", "dropped lines", "shortened journals", "records: Amended"),
    *("signalled trials", "shortages of processes"),
    *("requests: stop", "requests: pause", "requests: resume", "requests: add", "requests: set"),
    *("requests: refused", "events in a grouped commit", "deaths of the exports' process"),
    "runs whose exports were checked",
]


def test_the_promises_hold_on_a_first_hundred_seeds():
    tally = sum(map(simulate, range(100)), Counter())
    assert tally["driver crashes"] and tally["worker deaths"]


@pytest.mark.heavy
@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_the_promises_hold_under_every_fault(first):
    tally = sum(map(simulate, range(first, first + 250)), Counter())
    assert [fault for fault in FAULTS if not tally[fault]] == []


def takes_any_searcher(scenario):
    has_question = scenario.has_constraint or scenario.skip_duplicates or scenario.repeats > 1
    has_own_search = scenario.has_searcher or scenario.has_slow_search
    return not has_question and not has_own_search


@pytest.mark.parametrize(
    ("searcher", "schedulers"),
    [(TuneBOHB, ["bohb"]), (HyperOptSearch, ["fifo", "asha"])],
    ids=["TuneBOHB", "HyperOptSearch"],
)
def test_the_promises_hold_with_a_searcher_that_learns(monkeypatch, searcher, schedulers):
    scenarios = (each for each in map(Scenario, itertools.count()) if each.scheduler in schedulers)
    seeds = [each.seed for each in itertools.islice(filter(takes_any_searcher, scenarios), 30)]
    monkeypatch.setattr(Scenario, "searcher", lambda self: searcher())
    tally = sum(map(simulate, seeds), Counter())
    assert tally["driver crashes"] and tally["power cuts"]


def test_the_soak_command_runs_its_seeds_in_other_processes():
    command = [sys.executable, "-m", "simulator", "3", "--first", "7", "--jobs", "1"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    turns = sum(simulate(seed)["turns"] for seed in (7, 8, 9))
    assert f" {turns:,} turns\n" in output
    assert "3 seeds passed" in output


def test_a_seed_repeats_exactly():
    seeds = range(20, 50)
    assert [simulate(seed) for seed in seeds] == [simulate(seed) for seed in seeds]


def test_a_rival_may_write_between_two_passes_over_the_journal(monkeypatch):
    drive = World.drive
    replay = RunSetup._replay
    worlds = []

    def drive_and_note(world):
        worlds.append(world)
        drive(world)

    def replay_after_a_rival(setup, observers):
        world = worlds[-1]
        if not world.is_rival and world.fault("rivals between two passes", 1):
            world.tally["rival drivers"] += 1
            world._let_a_rival_in()
        replay(setup, observers)

    monkeypatch.setattr(World, "drive", drive_and_note)
    monkeypatch.setattr(RunSetup, "_replay", replay_after_a_rival)
    # A user's stopper is what takes a second pass.
    seeds = [seed for seed in range(150) if Scenario(seed).stop == "own"]
    assert sum(map(simulate, seeds), Counter())["rivals between two passes"]


def delete_without_waiting_for_the_record(monkeypatch):
    monkeypatch.setattr(Driver, "_delete", lambda self, keys: self.writer.delete(keys))


def take_messages_from_any_attempt(monkeypatch):
    monkeypatch.setattr(LiveAttempts, "sender", lambda self, sent: self.by_trial.get(sent.trial))


def call_a_checkpoint_stored_before_its_fsync(monkeypatch):
    monkeypatch.setattr(FolderWriter, "store_checkpoint", lambda *arguments: None)


def reply_before_recording(monkeypatch):
    take = Recorder.take
    monkeypatch.setattr(
        Recorder, "take", lambda self: sorted(take(self), key=lambda each: type(each) is Append)
    )


def act_before_the_group_is_committed(monkeypatch):
    monkeypatch.setattr(GroupCommit, "then", lambda self, action, *arguments: action(*arguments))


def repeat_a_batch_as_if_none_of_it_was_written(monkeypatch):
    monkeypatch.setattr(batches, "_mark_as_repeat", lambda batch: None)


def rebuild_no_exports(monkeypatch):
    monkeypatch.setattr(Rebuild, "run", lambda *arguments: None)


def look_for_no_fence(monkeypatch):
    monkeypatch.setattr(FolderJournal, "_look_for_fence", lambda self: None)
    write = World.write

    def write_over(world, key, data, is_late):
        """Two drivers also overwrite checkpoints, which must not hide the check of the replies."""
        world.local.files.pop(key, None)
        write(world, key, data, is_late)

    monkeypatch.setattr(World, "write", write_over)


def delete_what_the_journal_does_not_know(monkeypatch):
    monkeypatch.setattr(Leftovers, "_may_be_newer", lambda *arguments: False)


def forget_the_garbage_of_finished_trials(monkeypatch):
    monkeypatch.setattr(PostponedGarbage, "delete", lambda self: None)


def resume_a_plug_in_from_nothing(monkeypatch):
    monkeypatch.setattr(PluginState, "load", lambda self, data: None)


def resume_a_callback_from_nothing(monkeypatch):
    monkeypatch.setattr(AmendingCallback, "set_state", lambda self, state: None)


def forget_which_requests_were_answered(monkeypatch):
    monkeypatch.setattr(RequestReader, "first_look", lambda self, state: self._look())
    receive = Steering.receive

    def receive_anew(self, event):
        self._state.requests.pop(event.id, None)
        receive(self, event)

    monkeypatch.setattr(Steering, "receive", receive_anew)


def wait_for_a_trial_that_the_user_has_paused(monkeypatch):
    monkeypatch.setattr(TrialState, "is_parked", False)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (delete_without_waiting_for_the_record, "deleted (before its record|while needed)"),
        (take_messages_from_any_attempt, "a stale attempt was heard"),
        (call_a_checkpoint_stored_before_its_fsync, "is needed, and is not durable"),
        (reply_before_recording, "before (its )?record"),
        (act_before_the_group_is_committed, "before (its )?record"),
        (repeat_a_batch_as_if_none_of_it_was_written, "exported other"),
        (rebuild_no_exports, "exported (an)?other"),
        (look_for_no_fence, "before (its )?record"),
        (delete_what_the_journal_does_not_know, "though a newer journal owned it"),
        (forget_the_garbage_of_finished_trials, "garbage is left"),
        (resume_a_plug_in_from_nothing, "lost count|forgotten"),
        (resume_a_callback_from_nothing, "a callback lost its state"),
        (forget_which_requests_were_answered, "a request was applied twice"),
        (wait_for_a_trial_that_the_user_has_paused, "a paused trial blocked the others"),
    ],
)
def test_the_simulator_catches_broken_code_and_names_the_seed(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=f"(?s)({complaint}).*Seed \\d+ failed"):
        for seed in range(500):
            simulate(seed)
