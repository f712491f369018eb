import itertools

import pytest
from bare_controller import BareRun

from steadytune.controller import events
from steadytune.experiment import requests
from steadytune.experiment.records import Cause, Fault, Status
from steadytune.schedulers.policy import Pause

ids = map(str, itertools.count())


def ask(run, request, request_id=None):
    return run.send(events.Requested(request_id or next(ids), request))


def last_answer(run):
    return next(reversed(run.state.requests.values()))


def test_a_request_and_its_effect_are_one_entry_and_no_driver_applies_it_again():
    run = BareRun().start("a")
    run.exit("a", Fault.CRASH)
    assert "Launch a" in ask(run, requests.Retry("a"), "once")
    assert run.journal[-1].steered.request == "once"
    run.exit("a", Fault.CRASH)
    assert ask(run, requests.Retry("a"), "once") == []
    assert ask(BareRun(journal=run.journal), requests.Retry("a"), "once") == []


def test_a_pause_waits_for_a_checkpoint_and_frees_the_place():
    run = BareRun(max_concurrent=1).start("a")
    ask(run, requests.Pause("a"))
    assert run.report("a") == ["Reported a", "Reply a CONTINUE"]
    assert "Reply a STOP" in run.report("a", save=True)
    run.stored("a/checkpoint_000000")
    run.exit("a")
    assert "Launch b" in run.suggest("b")
    assert (run.state.trials["a"].status, run.state.trials["a"].length) == (Status.PAUSED, 2)


def test_a_class_is_asked_to_save_for_a_pause():
    run = BareRun(can_save=True).start("a")
    ask(run, requests.Pause("a"))
    assert run.report("a") == ["Reply a SAVE"]


def test_a_pause_that_has_not_taken_effect_outlives_the_driver():
    first = BareRun().start("a")
    ask(first, requests.Pause("a"))
    second = BareRun(journal=first.journal)
    assert "Launch a" not in second.began
    assert second.state.trials["a"].reason == "paused on request"
    assert "Launch a" in ask(second, requests.Resume("a"))


def test_a_paused_trial_that_fails_is_not_retried_until_it_is_resumed():
    run = BareRun(max_failures=1).start("a")
    ask(run, requests.Pause("a"))
    assert "Launch a" not in run.exit("a", Fault.CRASH)
    assert "Launch a" in ask(run, requests.Resume("a"))


def test_a_resume_gives_a_held_trial_back_to_its_scheduler():
    run = BareRun().start("a")
    run.policy.verdict = Pause("at a rung", Cause.HELD)
    run.report("a", save=True)
    run.stored("a/checkpoint_000000")
    run.exit("a")
    ask(run, requests.Pause("a"))
    assert not run.state.trials["a"].is_held
    ask(run, requests.Resume("a"))
    assert run.state.trials["a"].is_held


@pytest.mark.parametrize("is_search_over", [True, False])
def test_a_run_with_only_paused_trials_ends_in_order(is_search_over):
    run = BareRun().start("a")
    ask(run, requests.Pause("a"))
    run.report("a", save=True)
    run.stored("a/checkpoint_000000")
    run.exit("a")
    if is_search_over:
        run.suggest(None)
    while not run.controller.is_done:  # The searcher waits for the trial.
        run.is_asked = False
        run.send(events.Suggested(None))
        run.wait(0.25)
    run.send(events.Close())
    assert not run.controller.stopping or run.controller.stopping.error is None
    assert run.state.closed.reason.endswith("paused on request could go on: a")
    assert not run.state.closed.complete


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(
    ("request_", "start"), [(requests.Resume("b"), "Started b"), (requests.Retry("a"), "Started a")]
)
def test_a_request_takes_effect_in_a_run_that_was_about_to_end_for_its_pauses(
    request_, start, is_stored
):
    run = BareRun(slots=2).start("a", "b")
    run.exit("a", Fault.CRASH)
    ask(run, requests.Pause("b"))
    run.report("b", save=True)
    run.exit("b")
    run.suggest(None)
    if is_stored:
        commands = run.stored("b/checkpoint_000000")
        assert run.controller.is_done
        commands += ask(run, request_)
    else:
        commands = ask(run, request_) + run.stored("b/checkpoint_000000")
    assert start in commands
    assert not run.controller.is_done


def test_a_stopped_trial_ends_at_its_next_report():
    run = BareRun().start("a")
    assert ask(run, requests.Stop("a")) == ["Decided a TERMINATED abandoned"]
    assert run.report("a") == ["Reply a STOP"]


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (requests.Resume("a"), "was not paused"),
        (requests.Retry("a"), "has not failed"),
        (requests.Stop("z"), "no trial 'z'"),
        (requests.Unreadable("x" * 5000), "xxx"),
    ],
)
def test_a_refusal_is_recorded_and_changes_nothing(request_, text):
    run = BareRun().start("a")
    assert ask(run, request_) == []
    answer = last_answer(run)
    assert not answer.is_applied and text in answer.text and len(answer.text) <= 1000
