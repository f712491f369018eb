"""`WandbLoggerCallback` and `setup_wandb`, judged by what the real library stores offline."""

import numpy
import pytest
from support import history, report_with, run_script, state_of, wait_for
from wandb_support import API_KEY, local_wandb, stored_runs

import steadytune as tune
from steadytune.integration.wandb import WandbLoggerCallback, _callback, setup_wandb
from steadytune.schedulers import FIFOScheduler

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with local_wandb(monkeypatch, tmp_path) as server:
        yield server


def count(config):
    for step in range(state_of(tune.get_checkpoint(), 0), 3):
        report_with(step + 1, {"loss": step})


def test_each_trial_is_a_run_with_its_config_results_and_checkpoints(fit, server, caplog):
    def train(config):
        for step in range(2):
            picture = numpy.zeros((4, 4, 3), "uint8")
            metrics = {"val": {"loss": step * config["lr"]}, "noise": {"a": 1}, "picture": picture}
            report_with(step, metrics)
        assert config["lr"] == 1

    logger = WandbLoggerCallback(
        "p",
        excludes=["noise", "secret", "data/token"],
        log_config=True,
        upload_checkpoints=True,
        image_kwargs={"caption": "seen"},
        mode="offline",
        tags=["t"],
    )
    space = {"lr": tune.grid_search([1, 2]), "secret": 3, "kind": int}
    space["data"] = {"token": 4, "tokens": 5}
    for lr, result in enumerate(fit(train, space, callbacks=[logger]), 1):
        (run,) = stored_runs(result.path)
        assert run.id == run.config["trial_id"] == result.metrics["trial_id"]
        assert (run.project, run.group, run.tags, run.exit_code) == ("p", "exp", ["t"], lr - 1)
        assert (run.config["lr"], run.config["kind"]) == (lr, "builtins.int")
        assert run.config["data"] == {"tokens": 5}
        assert [name for name in run.rows[0] if "token" in name] == ["config/data/tokens"]
        assert run.column("val/loss") == [0, lr]
        assert (run.column("_step"), run.column("config/lr")) == ([1, 2], [lr, lr])
        assert run.column("picture.caption") == ["seen", "seen"]
        assert not {"secret", "config/secret", "noise/a", "done"} & {*run.config, *run.rows[0]}
        assert [(name, len(files)) for name, files in run.artifacts] == [
            (f"checkpoint_{run.name}", 1)
        ] * 2
    assert server.connections == []
    assert not [message for message in caplog.messages if "W&B" in message]


def test_a_restored_trial_continues_its_run_and_the_key_is_not_stored(fit, tmp_path):
    def train(config):
        is_first = tune.get_checkpoint() is None
        for step in range(state_of(tune.get_checkpoint(), 0), 3):
            report_with(step + 1, {"loss": step})
            assert not is_first

    logger = WandbLoggerCallback(
        "p", api_key=API_KEY, mode="offline", settings={"api_key": API_KEY}
    )
    fit(train, callbacks=[logger])
    (result,) = tune.Tuner.restore(str(tmp_path / "exp"), train, resume_errored=True).fit()
    first, second = stored_runs(result.path)
    assert first.id == second.id
    assert (first.column("_step"), second.column("_step")) == ([1], [2, 3])
    files = [file for file in (tmp_path / "exp").rglob("*") if file.is_file()]
    assert [file for file in files if API_KEY.encode() in file.read_bytes()] == []


def test_the_runs_of_paused_trials_are_closed_and_later_continued(fit, monkeypatch):
    class TakesTurns(FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            return self.PAUSE if result["training_iteration"] == 1 else self.CONTINUE

    class Watching(WandbLoggerCallback):
        most_open = 0

        def log_trial_start(self, trial):
            super().log_trial_start(trial)
            self.most_open = max(self.most_open, len(self._open))

    monkeypatch.setattr(_callback, "_MAX_IDLE_RUNS", 1)
    logger = Watching("p", mode="offline")
    settings = {"num_samples": 4, "max_concurrent_trials": 4, "scheduler": TakesTurns()}
    results = fit(tune.with_resources(count, {"cpu": 2}), callbacks=[logger], **settings)
    assert logger.most_open <= 3  # one runs, one is idle, and one's pause may not have settled
    runs = [stored_runs(result.path) for result in results]
    assert max(map(len, runs)) == 2
    for parts in runs:
        assert len({part.id for part in parts}) == 1
        assert [loss for part in parts for loss in part.column("loss")] == [0, 1, 2]


def test_a_server_that_hangs_holds_up_neither_the_trials_nor_the_end(fit, caplog):
    logger = WandbLoggerCallback("p", api_key=API_KEY, upload_timeout=0.5)
    (result,) = fit(count, callbacks=[logger])
    assert history(result, "loss") == [0, 1, 2]
    assert "W&B may lack some results, after a wait of 0.5 s" in caplog.text


def test_runs_that_the_server_does_not_start_are_kept_offline(fit, server, caplog, tmp_path):
    (tmp_path / "key").write_text(f"{API_KEY}\n")
    logger = WandbLoggerCallback("p", api_key_file=tmp_path / "key", settings={"init_timeout": 1})
    for result in fit(count, callbacks=[logger], num_samples=2):
        assert stored_runs(result.path)[-1].column("loss") == [0, 1, 2]
    assert server.connections
    assert caplog.text.count("`wandb sync ") == 1


def test_what_a_killed_driver_had_logged_is_still_sent(tmp_path):
    source = """
        import os, signal
        import steadytune as tune
        from steadytune.integration.wandb import WandbLoggerCallback
        from support import wait_for
        from wandb_support import stored_runs

        class Killer(tune.Callback):
            def on_trial_result(self, trial, **info):
                wait_for(lambda: stored_runs(trial.path))
                os.kill(os.getpid(), signal.SIGKILL)

        callbacks = [WandbLoggerCallback("p", mode="offline"), Killer()]
        run = tune.RunConfig(storage_path="results", callbacks=callbacks)
        tune.Tuner(lambda config: tune.report({"loss": 4}), run_config=run).fit()
    """
    run_script(tmp_path, source, status=-9)
    wait_for(lambda: stored_runs(tmp_path)[0].exit_code == 1, "the run to be closed")
    assert stored_runs(tmp_path)[0].column("loss") == [4]


def test_wrong_arguments_are_refused_before_any_trial(fit):
    with pytest.raises(TypeError, match="Did you mean 'excludes'"):
        WandbLoggerCallback("p", exclude=["a"])
    with pytest.raises(TypeError, match="takes no id"):
        WandbLoggerCallback("p", id="one")
    with pytest.raises(ValueError, match="needs a project"):
        fit(count, callbacks=[WandbLoggerCallback()])
    with pytest.raises(ValueError, match="either api_key or api_key_file"):
        fit(count, callbacks=[WandbLoggerCallback("p", api_key="a", api_key_file="b")])


def test_setup_wandb_gives_each_attempt_the_trials_run(fit):
    def train(config):
        run = setup_wandb(config, project="p", mode="offline")
        step = state_of(tune.get_checkpoint(), 0)
        run.log({"loss": step})
        report_with(step + 1, {"loss": step})
        assert step == 1

    (result,) = fit(train, {"lr": 2}, max_failures=1)
    runs = stored_runs(result.path)
    assert [run.column("loss") for run in runs] == [[0], [1]]
    facts = {(run.id, run.project, run.group, run.config["lr"]) for run in runs}
    assert facts == {(result.metrics["trial_id"], "p", "exp", 2)}


def test_setup_wandb_logs_offline_if_nobody_is_logged_in(fit):
    def train(config):
        with setup_wandb(project="p") as run:
            run.log({"loss": 1})

    (result,) = fit(train)
    assert result.error is None
    assert [run.column("loss") for run in stored_runs(result.path)] == [[1]]
