"""Retries, fail_fast, silence, and the reason that each trial gives."""

import os
import threading
from pathlib import Path

import pytest
from resumable import assert_whole, starts, train
from support import history

import steadytune as tune


@pytest.mark.parametrize(("every", "start"), [(3, 3), (99, 0)])
def test_a_retry_rolls_the_history_back_to_the_checkpoint(fit, every, start):
    (result,) = fit(train, {"fail_at": 6, "every": every, "failures": 2}, max_failures=2)
    assert_whole(result)
    assert (starts(result), result.error) == ([0, start, start], None)
    assert Path(result.path, "error.txt").read_text().count("ZeroDivisionError: a bad") == 2


def test_a_trial_that_is_out_of_retries_keeps_its_last_results(fit):
    (result,) = fit(train, {"fail_at": 6, "every": 3, "failures": 2}, max_failures=1)
    assert (result.status, starts(result), history(result)) == ("ERROR", [0, 3], [1, 2, 3, 4, 5])


def test_max_failures_of_minus_one_has_no_limit(fit):
    (result,) = fit(train, {"fail_at": 2, "failures": 7}, max_failures=-1)
    assert_whole(result)
    assert starts(result) == [0] + [1] * 7


@pytest.mark.parametrize("fail_fast", [True, "raise"])
def test_fail_fast_starts_no_more_trials_and_can_be_resumed(make_tuner, fail_fast):
    space = {"fail_at": tune.grid_search([2, None])}
    settings = {"fail_fast": fail_fast, "max_concurrent_trials": 1, "resume": True}
    tuner = make_tuner(train, space, **settings)
    if fail_fast == "raise":
        with pytest.raises(ZeroDivisionError, match="a bad batch"):
            tuner.fit()
    else:
        tuner.fit()
    assert [each.status for each in tuner.get_results()] == ["ERROR"]
    failed, other = make_tuner(train, space, **settings).fit()
    assert failed.status == "ERROR"
    assert_whole(other)


def hangs_once(config):
    if tune.get_checkpoint() is None:
        train({"steps": 2})
        threading.Event().wait()
    train(config)


def test_a_stall_is_a_failure_that_can_be_retried(fit):
    (result,) = fit(hangs_once, stall_timeout_s=2, max_failures=1)
    assert_whole(result)
    assert starts(result) == [0, 2]
    assert "stall_timeout_s" in Path(result.path, "error.txt").read_text()


def test_every_trial_has_a_stored_reason(fit, tmp_path):
    def by_role(config):
        if config["role"] == "exits":
            os._exit(7)
        train({"ends": {"steps": 1}, "raises": {"fail_at": 1}}.get(config["role"], {}))

    space = {"role": tune.grid_search(["ends", "limited", "raises", "exits"])}
    live = [each.reason for each in fit(by_role, space, stop={"step": 2})]
    assert live == [each.reason for each in tune.load(tmp_path / "exp")]
    assert live[:3] == [
        "completed",
        "reached the stop rule: step 2 >= 2",
        "ZeroDivisionError: a bad batch",
    ]
    assert "7" in live[3]
