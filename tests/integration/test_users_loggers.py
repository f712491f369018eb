"""A user's own `LoggerCallback` cannot stop a run that has begun."""

import pytest
from support import history

import steadytune as tune
from steadytune.driver.hooks import loggers
from steadytune.logger import LoggerCallback


def train(config):
    for step in range(3):
        tune.report({"loss": step})


@pytest.mark.parametrize(
    ("hook", "count"),
    [
        ("log_trial_start", 2),
        ("log_trial_result", 6),
        ("log_trial_end", 2),
        ("on_trial_result", 6),
        ("on_experiment_end", 1),
    ],
)
def test_a_logger_that_raises_gives_one_warning_and_is_still_called(fit, caplog, hook, count):
    calls = []

    def fail(*arguments, **keywords):
        calls.append(hook)
        raise ConnectionError("the tracker is down")

    logger = type("Tracker", (LoggerCallback,), {hook: fail})()
    results = fit(train, num_samples=2, callbacks=[logger])
    assert [history(result) for result in results] == [[1, 2, 3]] * 2
    assert len(calls) == count
    (warning,) = caplog.messages
    assert "Tracker raised ConnectionError" in warning


def test_a_logger_whose_setup_raises_keeps_the_run_from_starting(fit):
    class Tracker(LoggerCallback):
        def setup(self, **info):
            raise ValueError("no such project")

    with pytest.raises((ValueError, tune.TuneError), match="no such project"):
        fit(train, callbacks=[Tracker()])


def test_a_slow_logger_is_named_once(fit, caplog, monkeypatch):
    class Tracker(LoggerCallback):
        pass

    monkeypatch.setattr(loggers, "SLOW_S", 0)
    fit(train, callbacks=[Tracker()])
    (warning,) = caplog.messages
    assert "The logger Tracker took" in warning
