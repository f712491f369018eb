"""Failures, stalls, stopping a run, and taking one over."""

from types import SimpleNamespace

import pytest
from bare_controller import BareRun

from steadytune.config import ResumeConfig
from steadytune.controller import events
from steadytune.controller.controller import IDLE_LIMIT_S
from steadytune.controller.live_attempts import MAX_GRACE_S, MIN_GRACE_S
from steadytune.experiment.records import Cause, Fault
from steadytune.schedulers.policy import Pause, Stop
from steadytune.worker.messages import Returned

A0 = "a/checkpoint_000000"
A1 = "a/checkpoint_000001"
INTERRUPT = events.Interrupt("interrupted: as asked")


def with_a_stored_checkpoint(**settings):
    """A run whose trial "a" has reported once, with a checkpoint that is stored."""
    run = BareRun(**settings).start("a")
    run.report("a", save=True)
    run.stored(A0)
    return run


def test_a_failed_trial_is_retried_from_its_checkpoint_until_max_failures():
    run = with_a_stored_checkpoint(max_failures=1)
    run.report("a")
    assert run.exit("a", Fault.CRASH) == [
        "Failed a",
        "Decided a PENDING retry",
        "Exited a",
        "Rewound a",
        "Settled a",
        "Started a",
        f"Launch a from {A0}",
    ]
    assert run.state.trials["a"].length == 1
    lines = run.exit("a", Fault.CRASH)
    assert lines == ["Failed a", "Decided a ERROR failed", "Exited a", "Settled a"]


def test_a_result_is_kept_when_the_save_that_it_waited_for_fails():
    run = BareRun(can_save=True).start("a")
    run.policy.verdict = Pause("its turn is over")
    run.report("a")
    assert run.exit("a", Fault.CRASH)[:3] == ["Failed a", "Reported a", "Decided a ERROR failed"]


def test_a_preempted_trial_moves_without_using_a_retry():
    lines = BareRun().start("a").exit("a", Fault.PREEMPTED)
    assert lines == ["Decided a PENDING moved", "Exited a", "Settled a", "Started a", "Launch a"]


def test_the_third_signal_in_a_row_is_blamed_on_the_trial():
    run = BareRun().start("a")
    for _ in range(2):
        assert run.exit("a", Fault.SIGNALLED)[0] == "Decided a PENDING moved"
    assert run.exit("a", Fault.SIGNALLED)[:2] == ["Failed a", "Decided a ERROR failed"]


def test_a_slot_stays_empty_for_a_while_after_the_machine_ran_out_of_processes():
    run = BareRun().start("a")
    assert run.exit("a", Fault.EXHAUSTED) == ["Decided a PENDING moved"]
    assert run.wait(0.5) == []
    assert run.wait(0.25) == ["Exited a", "Settled a", "Started a", "Launch a"]


def test_a_full_disk_pauses_the_trial_and_stops_the_run():
    run = BareRun().start("a")
    lines = run.exit("a", Fault.DISK_FULL)
    assert lines == ["Decided a PAUSED interrupted", "Exited a", "Settled a"]
    assert "disk full" in str(run.controller.stopping.error)


def test_fail_fast_starts_no_trial_after_a_failure():
    run = BareRun(fail_fast=True).start("a", "b")
    assert run.exit("a", Fault.CRASH)[-1] == "Settled a"
    assert run.controller.first_failed.id == "a"
    assert run.controller.is_done


def test_a_silent_trial_fails_and_is_killed_once():
    run = BareRun(stall_timeout_s=2).start("a")
    assert run.wait(2) == []
    run.report("a")
    assert run.wait(2) == []
    assert run.wait(5) == ["Failed a", "Decided a ERROR failed", "Kill a"]
    assert run.state.trials["a"].failure.fault is Fault.STALL
    assert run.exit("a") == ["Exited a", "Settled a"]


def test_a_worker_that_has_not_begun_cannot_stall():
    run = BareRun(stall_timeout_s=1)
    run.suggest("a")
    assert run.wait(5) == []


def test_time_in_which_the_driver_was_busy_is_not_a_stall():
    run = BareRun(stall_timeout_s=2).start("a")
    run.elapsed += 100
    assert run.wait(1) == []


def test_a_worker_that_does_not_exit_when_told_to_is_killed():
    run = BareRun(stop={"training_iteration": 1}).start("a")
    run.report("a")
    assert run.wait(MAX_GRACE_S) == []
    assert run.wait(1) == ["Kill a"]


@pytest.mark.parametrize("stall_timeout_s", [None, 5])
def test_a_stopped_worker_keeps_the_time_for_a_copy_only_until_it_has_reported(stall_timeout_s):
    run = BareRun(stall_timeout_s=stall_timeout_s).start("a")
    run.policy.planned.append(("a", Stop("from outside")))
    assert "Decided a TERMINATED pruned" in run.suggest(None)
    assert run.reserve("a", 10) == ["Reply a ROOM"]
    assert run.wait(MAX_GRACE_S + 1) == []
    assert run.report("a", save=True) == [f"Delete {A0}", "Reply a STOP"]
    assert run.wait(stall_timeout_s or MAX_GRACE_S) == []
    assert run.wait(1) == ["Kill a"]


def test_a_run_in_which_nothing_can_start_is_called_stuck():
    run = BareRun().start("a")
    run.suggest(None)
    run.policy.verdict = Pause("for ever", Cause.HELD)
    run.report("a", save=True)
    run.stored(A0)
    run.exit("a")
    run.wait(IDLE_LIMIT_S)
    assert not run.controller.stopping
    run.wait(1)
    assert "the scheduler starts none of the waiting trials" in run.controller.stopping.reason


def test_a_stopping_run_pauses_each_trial_at_its_next_result_and_starts_no_more():
    run = with_a_stored_checkpoint().start("b")
    assert run.send(INTERRUPT) == []
    assert run.report("a") == ["Reported a", "Decided a PAUSED interrupted", "Reply a STOP"]
    assert run.exit("a") == ["Exited a", "Settled a"]
    assert run.controller.is_done
    run.send(events.Close())
    assert (run.state.closed.reason, run.state.closed.complete) == (INTERRUPT.reason, False)


def test_a_stopping_run_gives_a_trial_without_a_checkpoint_one_more_result():
    run = BareRun().start("a")
    run.send(INTERRUPT)
    assert run.report("a") == ["Reported a", "Reply a CONTINUE"]
    assert run.report("a") == ["Decided a PAUSED interrupted", "Reply a STOP"]


def test_a_stopping_run_kills_an_unstarted_worker_at_once_and_a_slow_one_after_its_grace():
    run = BareRun(slots=2).start("a")
    run.suggest("b")
    assert run.send(INTERRUPT) == ["Decided b PAUSED interrupted", "Kill b"]
    assert run.wait(MIN_GRACE_S) == []
    assert run.wait(1) == ["Decided a PAUSED interrupted", "Kill a"]


def test_an_abort_records_the_end_of_every_attempt_and_starts_nothing():
    lines = BareRun().start("a", "b").send(events.Abort("interrupted: twice"))
    assert lines == ["Decided a PAUSED interrupted", "Exited a", "Settled a"]


def test_the_time_budget_counts_the_time_of_earlier_drivers():
    first = BareRun(time_budget_s=10).start("a")
    first.wait(6)
    second = BareRun(time_budget_s=10, journal=first.journal)
    second.wait(3.75)
    assert not second.controller.stopping
    second.wait(0.25)
    assert "time budget" in second.controller.stopping.reason


def test_a_takeover_starts_a_running_trial_again_from_its_checkpoint():
    first = with_a_stored_checkpoint()
    first.report("a")
    assert BareRun(journal=first.journal).began == [
        "Opened",
        "Decided a PAUSED interrupted",
        "Exited a",
        "Settled a",
        "Rewound a",
        "Started a",
        f"Launch a from {A0}",
    ]


@pytest.mark.parametrize(
    ("outcome", "start"),
    [(events.CheckpointStored(A1), A1), (events.CheckpointDamaged(A1, "it is gone"), A0)],
    ids=["survived", "lost"],
)
def test_a_takeover_stores_a_staged_checkpoint_before_its_trial_goes_on(outcome, start):
    first = with_a_stored_checkpoint()
    first.report("a", save=True)
    second = BareRun(journal=first.journal)
    assert second.began == ["Opened", "Decided a PAUSED interrupted", "Exited a", f"Store {A1}"]
    (store,) = (each for each in second.commands if isinstance(each, events.StoreCheckpoint))
    assert store.is_inherited
    assert second.send(outcome)[-1] == f"Launch a from {start}"


def test_a_takeover_keeps_a_decision_that_was_recorded():
    first = BareRun().start("a")
    first.say("a", Returned())
    second = BareRun(journal=first.journal)
    assert second.began == ["Opened", "Exited a", "Settled a"]
    assert second.state.trials["a"].cause is Cause.COMPLETED


@pytest.mark.parametrize(("limit", "goes_on"), [(2, False), (3, True)])
def test_a_takeover_reopens_a_trial_only_if_its_limit_was_raised(limit, goes_on):
    first = with_a_stored_checkpoint(stop={"training_iteration": 2})
    first.report("a", save=True)
    first.stored(A1)
    first.exit("a")
    second = BareRun(journal=first.journal, stop={"training_iteration": limit})
    assert (f"Launch a from {A1}" in second.began) == goes_on


def test_a_takeover_retries_a_failed_trial_only_when_asked_to():
    first = with_a_stored_checkpoint()
    first.exit("a", Fault.CRASH)
    assert BareRun(journal=first.journal).began == ["Opened"]
    second = BareRun(journal=first.journal, resume=ResumeConfig(errored="resume"))
    assert second.began[-1] == f"Launch a from {A0}"


def test_a_search_that_ends_while_a_trial_is_being_made_waits_for_that_trial():
    target = SimpleNamespace(is_reached=False, observe=lambda record, state: None)
    run = BareRun(slots=2, search_ends=[target]).start("a")
    target.is_reached = True
    run.exit("a", Fault.CRASH)
    assert not run.controller.is_done
    run.start("b")
    assert not run.is_asked
    run.exit("b", Fault.CRASH)
    assert run.controller.is_done
