"""Checkpoints: room to stage them in, storing, retention and damage."""

from bare_controller import BareRun

from steadytune.controller import events
from steadytune.experiment.records import Fault
from steadytune.schedulers.policy import Clone
from steadytune.worker.messages import Returned

A0, A1, A2 = (f"a/checkpoint_00000{number}" for number in range(3))


def test_a_report_returns_before_its_checkpoint_is_stored():
    run = BareRun().start("a")
    assert run.reserve("a", 10) == ["Reply a ROOM"]
    lines = run.report("a", save=True)
    assert lines == ["Reported a", f"Staged {A0}", "Reply a CONTINUE", f"Store {A0}"]
    assert run.stored(A0) == [f"Stored {A0}"]


def test_a_report_can_be_made_to_wait_for_the_store():
    run = BareRun(waits_for_store=True).start("a")
    assert run.report("a", save=True) == ["Reported a", f"Staged {A0}", f"Store {A0}"]
    assert run.stored(A0) == [f"Stored {A0}", "Reply a CONTINUE"]
    assert run.commands[-1].once_durable


def test_a_trial_finishes_only_when_its_checkpoints_are_stored():
    run = BareRun().start("a")
    run.suggest(None)
    run.report("a", save=True)
    run.say("a", Returned())
    assert run.exit("a") == ["Exited a"]
    assert not run.controller.is_done
    assert run.stored(A0) == [f"Stored {A0}", "Settled a"]
    assert run.controller.is_done


def test_a_worker_waits_for_room_until_an_upload_frees_it():
    run = BareRun(slots=2, max_staged_bytes=15).start("a", "b")
    assert run.reserve("a", 10) == ["Reply a ROOM"]
    assert run.reserve("b", 10) == []
    run.report("a", save=True)
    assert run.stored(A0) == [f"Stored {A0}", "Reply b ROOM"]


def test_empty_staging_takes_a_checkpoint_that_exceeds_the_quota():
    run = BareRun(max_staged_bytes=15).start("a")
    assert run.reserve("a", 1000) == ["Reply a ROOM"]


def test_waiting_for_room_is_not_a_stall():
    run = BareRun(max_staged_bytes=15, stall_timeout_s=1).start("a")
    run.reserve("a", 10)
    run.report("a", save=True)
    run.reserve("a", 10)
    assert run.wait(5) == []


def test_a_half_written_checkpoint_keeps_its_room_until_it_is_discarded():
    run = BareRun(slots=2, max_staged_bytes=15).start("a", "b")
    run.reserve("a", 10)
    run.reserve("b", 10)
    assert run.exit("a", Fault.CRASH)[-2:] == [f"Delete {A0}.part", f"Delete {A0}"]
    assert run.send(events.Discarded([A0])) == ["Reply b ROOM"]


def test_an_old_checkpoint_is_released_only_when_its_successor_is_stored():
    run = BareRun(num_to_keep=1).start("a")
    run.report("a", save=True)
    run.stored(A0)
    lines = run.report("a", save=True)
    assert lines == ["Reported a", f"Staged {A1}", "Reply a CONTINUE", f"Store {A1}"]
    assert run.stored(A1) == [f"Stored {A1}", f"Released {A0}", f"Delete {A0}"]


def test_a_checkpoint_that_is_superseded_while_it_waits_is_never_stored():
    run = BareRun(num_to_keep=1).start("a")
    run.report("a", save=True)
    assert run.report("a", save=True) == ["Reported a", f"Staged {A1}", "Reply a CONTINUE"]
    assert run.report("a", save=True) == [
        "Reported a",
        f"Staged {A2}",
        f"Released {A1}",
        "Reply a CONTINUE",
        f"Delete {A1}",
    ]
    assert run.stored(A0) == [f"Stored {A0}", f"Store {A2}"]


def test_a_donors_checkpoint_is_kept_until_its_clone_has_no_more_use_for_it():
    run = BareRun(slots=2, num_to_keep=1).start("a", "b")
    run.report("a", save=True)
    run.stored(A0)
    run.policy.verdict = Clone(A0, {}, "it is behind")
    run.report("b")
    run.report("a", save=True)
    assert run.stored(A1) == [f"Stored {A1}"]
    run.exit("b")
    run.say("b", Returned())
    assert run.exit("b") == ["Exited b", "Settled b", f"Released {A0}", f"Delete {A0}"]


def test_a_trial_falls_back_from_a_damaged_checkpoint_to_the_one_before():
    run = BareRun(max_failures=1).start("a")
    for key in (A0, A1):
        run.report("a", save=True)
        run.stored(key)
    assert run.exit("a", Fault.CRASH)[-1] == f"Launch a from {A1}"
    lines = run.send(events.CheckpointDamaged(A1, "a file is missing", trial="a"))
    assert lines[-2:] == [f"Delete {A1}", f"Launch a from {A0}"]
    trial = run.state.trials["a"]
    assert (trial.length, trial.failures) == (1, 1)
    assert run.warnings == [
        f"The checkpoint {A1} cannot be used: a file is missing. "
        "Trial a goes back to checkpoint_000000."
    ]
