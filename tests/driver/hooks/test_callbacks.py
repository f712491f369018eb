from pathlib import Path

import pytest
from support import history, report_with, state_of

import steadytune as tune
from steadytune.logger import LoggerCallback


def two_steps(config):
    report_with({"step": 1}, {"loss": 3.0})
    tune.report({"loss": 1.0})
    assert not config.get("fail")


class Recorder(tune.Callback):
    def __init__(self):
        self.calls = []

    def __getattribute__(self, name):
        if name.startswith(("on_trial", "on_check", "on_exp")) or name == "setup":
            return lambda **arguments: self.calls.append((name, arguments))
        return super().__getattribute__(name)


@pytest.mark.parametrize(("fail", "end"), [(False, "on_trial_complete"), (True, "on_trial_error")])
def test_hooks_are_called_by_keyword_in_order(fit, fail, end):
    recorder = Recorder()
    fit(two_steps, {"fail": fail}, callbacks=[recorder], stop={"loss": 9})
    assert [name for name, _ in recorder.calls] == [
        *("setup", "on_trial_start", "on_trial_result", "on_trial_save", "on_checkpoint"),
        *("on_trial_result", end, "on_experiment_end"),
    ]
    calls = dict(recorder.calls)
    assert calls["setup"] == {"stop": {"loss": 9}, "num_samples": 1, "total_num_samples": 1}
    assert state_of(calls["on_checkpoint"]["checkpoint"]) == {"step": 1}
    assert calls["on_experiment_end"]["trials"] == [calls["on_trial_start"]["trial"]]


def test_a_hook_sees_the_trial_and_its_files(fit):
    seen = {}

    class Look(tune.Callback):
        def on_trial_complete(self, trial, **info):
            seen.update(
                tag=trial.experiment_tag,
                name=str(trial) == f"two_steps_{trial.trial_id}",
                params=trial.evaluated_params,
                status=(trial.status, trial.is_finished(), trial.last_result["done"]),
                loss=trial.metric_analysis["loss"],
                rows=Path(trial.local_path, "result.json").read_text().count("\n"),
                cpus=trial.placement_group_factory.required_resources,
            )

    fit(two_steps, {"a": {"lr": tune.grid_search([0.5])}, "b": 1}, callbacks=[Look()])
    averages = dict.fromkeys(["avg", "last-5-avg", "last-10-avg"], 2.0)
    assert seen == {
        "tag": "0_lr=0.5000",
        "name": True,
        "params": {"a/lr": 0.5},
        "status": ("TERMINATED", True, True),
        "loss": {"max": 3.0, "min": 1.0, "last": 1.0, **averages},
        "rows": 2,
        "cpus": {"CPU": 1.0},
    }


def test_a_callbacks_changes_to_a_result_are_stored(fit):
    class Double(tune.Callback):
        def on_trial_result(self, result, **info):
            result["double"] = 2 * result["loss"]

    results = fit(two_steps, callbacks=[Double()])
    (result,) = tune.load(results.experiment_path)
    assert history(result, "double") == [6.0, 2.0]
    assert result.best_checkpoints[0][1]["double"] == 6.0
    assert Path(result.path, "result.json").read_text().count('"double"') == 2


def test_a_callback_can_force_a_save(fit):
    class Counter(tune.Trainable):
        def step(self):
            return {}

        def save_checkpoint(self, checkpoint_dir):
            return {}

    class SaveSecond(tune.Callback):
        def on_trial_result(self, result, **info):
            result["should_checkpoint"] = result["training_iteration"] % 2 == 0

    stop = {"training_iteration": 4}
    (result,) = fit(Counter, callbacks=[SaveSecond()], stop=stop, checkpoint_at_end=False)
    assert [metrics["training_iteration"] for _, metrics in result.best_checkpoints] == [2, 4]


def test_a_logger_callback_hears_of_starts_results_and_ends(fit):
    heard = []

    class Logger(LoggerCallback):
        def log_trial_start(self, trial):
            heard.append("start")

        def log_trial_result(self, iteration, trial, result):
            heard.append(result["loss"])

        def log_trial_end(self, trial, failed=False):
            heard.append(failed)

    fit(two_steps, {"fail": True}, callbacks=[Logger()])
    assert heard == ["start", 3.0, 1.0, True]


def test_a_callback_that_raises_stops_the_run_and_loses_nothing(make_tuner):
    class Broken(tune.Callback):
        def on_trial_result(self, **info):
            raise OSError("tracker is down")

    tuner = make_tuner(two_steps, callbacks=[Broken()])
    with pytest.raises(tune.TuneError, match=r"Broken.on_trial_result raised OSError") as raised:
        tuner.fit()
    assert isinstance(raised.value.__cause__, OSError)
    (result,) = tuner.get_results()
    assert (result.status, state_of(result.checkpoint)) == ("PAUSED", {"step": 1})
