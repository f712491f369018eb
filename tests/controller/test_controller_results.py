"""Results, and the decisions on them: going on, stopping, pausing and cloning."""

import pytest
from bare_controller import BareRun

from steadytune.controller import events
from steadytune.experiment.records import Cause, Fault, Manifest, Resources
from steadytune.schedulers.policy import Clone, Continue, Pause, Stop
from steadytune.worker.messages import Report, Returned, Saved

A0 = "a/checkpoint_000000"


def test_a_trial_goes_from_its_suggestion_to_the_end_of_the_run():
    run = BareRun()
    assert run.began == ["Opened"]
    assert run.suggest("a") == ["Created a", "Started a", "Launch a"]
    assert run.suggest(None) == []
    assert run.begin("a") == []
    assert run.report("a", loss=1.0) == ["Reported a", "Reply a CONTINUE"]
    assert run.say("a", Returned()) == ["Decided a TERMINATED completed"]
    assert not run.controller.is_done
    assert run.exit("a") == ["Exited a", "Settled a"]
    assert run.controller.is_done
    assert run.send(events.Close()) == ["Closed"]
    assert run.state.closed.complete


def test_a_repeated_report_is_neither_recorded_nor_answered():
    run = BareRun().start("a")
    run.report("a")
    assert run.say("a", Report({}, iteration=1, took=0.0, total=0.0)) == []


def test_a_slot_is_free_only_when_the_worker_has_exited():
    run = BareRun().start("a", "b")
    run.policy.verdict = Stop("it is behind")
    assert run.report("a") == ["Reported a", "Decided a TERMINATED pruned", "Reply a STOP"]
    assert run.exit("a") == ["Exited a", "Settled a", "Started b", "Launch b"]


def test_no_trial_is_asked_for_beyond_max_concurrent():
    run = BareRun(slots=2, max_concurrent=1).start("a")
    assert not run.is_asked
    run.say("a", Returned())
    run.exit("a")
    assert run.is_asked


def test_a_request_that_can_never_be_met_fails_its_trial():
    lines = BareRun().suggest("a", Resources(({"GPU": 1.0},)))
    assert lines == ["Created a", "Failed a", "Decided a ERROR failed", "Settled a"]


@pytest.mark.parametrize("stop", [{"score": 2}, lambda trial_id, result: result["score"] >= 2])
def test_a_stop_rule_comes_before_the_scheduler(stop):
    run = BareRun(stop=stop).start("a")
    assert run.report("a", score=1.0) == ["Reported a", "Reply a CONTINUE"]
    run.policy.verdict = Stop("it is behind")
    lines = run.report("a", score=2.0)
    assert lines == ["Reported a", "Decided a TERMINATED limit", "Reply a STOP"]
    assert run.state.trials["a"].last.done


def test_a_result_after_the_decision_is_turned_away():
    run = BareRun(stop={"training_iteration": 1}).start("a")
    run.report("a")
    assert run.report("a") == ["Reply a STOP"]


def test_an_old_attempt_is_told_to_stop_and_its_checkpoint_is_deleted():
    run = BareRun(max_failures=1).start("a")
    run.exit("a", Fault.CRASH)
    run.begin("a")
    saved = Saved("checkpoint_000000", Manifest({}))
    late = Report({}, iteration=1, took=0.0, total=0.0, checkpoint=saved)
    assert run.say("a", late, attempt=1) == [f"Delete {A0}", "Reply a STOP"]
    assert run.commands[-1].attempt == 1
    assert run.say("a", Returned(), attempt=1) == []
    assert run.report("a") == ["Reported a", "Reply a CONTINUE"]


def test_a_late_repeat_does_not_delete_a_recorded_checkpoint():
    run = BareRun(max_failures=1).start("a")
    saved = run.next_checkpoint("a")
    run.report("a", save=True)
    run.stored(A0)
    run.exit("a", Fault.CRASH)
    assert run.say("a", saved, attempt=1) == ["Reply a STOP"]


def test_a_pause_waits_for_a_result_with_a_checkpoint():
    run = BareRun().start("a", "b")
    run.policy.verdict = Pause("its turn is over")
    assert run.report("a") == ["Reported a", "Reply a CONTINUE"]
    assert run.report("a", save=True) == [
        "Reported a",
        f"Staged {A0}",
        "Decided a PAUSED yielded",
        "Reply a STOP",
        f"Store {A0}",
    ]
    assert run.exit("a") == ["Exited a", "Started b", "Launch b"]
    assert run.stored(A0) == [f"Stored {A0}", "Settled a"]
    run.say("b", Returned())
    assert run.exit("b") == ["Exited b", "Settled b", "Started a", f"Launch a from {A0}"]


def test_a_worker_that_can_save_is_asked_to_before_its_pause_is_recorded():
    run = BareRun(can_save=True).start("a")
    run.policy.verdict = Pause("its turn is over")
    assert run.report("a") == ["Reply a SAVE"]
    assert run.say("a", run.next_checkpoint("a")) == [
        "Reported a",
        f"Staged {A0}",
        "Decided a PAUSED yielded",
        "Reply a STOP",
        f"Store {A0}",
    ]


def test_a_held_trial_waits_until_its_scheduler_frees_it():
    run = BareRun().start("a")
    run.policy.verdict = Pause("the others must catch up", Cause.HELD)
    run.report("a", save=True)
    run.stored(A0)
    assert run.exit("a") == ["Exited a", "Settled a"]
    assert run.wait(1) == []
    run.policy.planned = [("a", Continue())]
    assert run.wait(1) == [
        "Decided a PAUSED yielded",
        "Settled a",
        "Started a",
        f"Launch a from {A0}",
    ]


def test_a_clone_starts_with_the_new_config_once_the_donors_checkpoint_is_stored():
    run = BareRun(slots=2).start("a", "b")
    run.report("a", save=True)
    run.policy.verdict = Clone(A0, {"of": "a, changed"}, "it is behind")
    assert run.report("b") == ["Reported b", "Cloned b", "Decided b PAUSED yielded", "Reply b STOP"]
    assert run.exit("b") == ["Exited b"]
    assert run.stored(A0) == [f"Stored {A0}", "Settled b", "Started b", f"Launch b from {A0}"]
    assert run.state.trials["b"].attempt.config == {"of": "a, changed"}


def test_the_run_stops_when_a_trial_ends_and_none_has_reported_the_metric():
    run = BareRun(metric="score").start("a", "b")
    run.report("a", scores=1.0)
    run.say("a", Returned())
    assert run.exit("a") == ["Exited a", "Settled a"]
    assert "Did you mean 'scores'" in str(run.controller.stopping.error)
