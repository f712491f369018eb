import json
import signal
import sys
from pathlib import Path

import cloudpickle
import pytest
from killing import kill_and_resume, run
from support import history, report_with

import steadytune as tune
from steadytune.integration.mlflow import MLflowLoggerCallback, _trial_info
from steadytune.logger import TBXLoggerCallback
from steadytune.storage.exports import tensorboard

# Saves at even steps, and is killed after the third. Redone steps report another loss.
TRAIN = """
from support import report_with, state_of, wait_for

def train(config):
    done = state_of(tune.get_checkpoint(), 0)
    for step in range(done + 1, 6):
        metrics = {"loss": step + done / 4, "val": {"f1 (é)": 1e300}, "text": "a"}
        report_with(step, metrics) if step % 2 == 0 else tune.report(metrics)
        if step == 3:
            results = Path(tune.get_context().get_trial_dir(), "result.json")
            wait_for(lambda: results.exists() and results.read_text().count("\\n") == 3)
            kill_driver(HERE, DRIVER)
        if config.get("fails"):
            raise ValueError("as asked")
"""

TENSORBOARD = """
from steadytune.logger import TBXLoggerCallback

for torn in Path("exp").glob("*/events.out.tfevents.*"):
    torn.write_bytes(torn.read_bytes()[:-300])
space = {"lr": 0.5, "net": {"kind": "é", "deep": True}}
(result,) = search(train, space, callbacks=[TBXLoggerCallback()])
assert not {"tensorboardX", "tensorboard", "google.protobuf"} & sys.modules.keys()

sys.modules["tensorboard.compat.notf"] = sys.modules["tensorflow"] = None  # a slow import
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

events = EventAccumulator(result.path, purge_orphaned_data=False).Reload()
out = {tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
(content,) = events.PluginTagToContent("hparams").values()
config = metadata.parse_session_start_info_plugin_data(content).hparams
out["config"] = {key: getattr(value, value.WhichOneof("kind")) for key, value in config.items()}
Path("out.json").write_text(json.dumps(out))
"""

MLFLOW = """
import signal
from steadytune.integration.mlflow import MLflowLoggerCallback

os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
uri = (HERE / "mlruns").as_uri()

class DieFirst(tune.Callback):
    '''Kills the driver once between the journal and MLflow.'''
    def on_trial_complete(self, **info):
        if not Path("missed").exists():
            Path("missed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

class Deaf(MLflowLoggerCallback):
    def log_trial_result(self, iteration, trial, result):
        if result["training_iteration"] != 2:  # as if the driver had died just before
            super().log_trial_result(iteration, trial, result)
        wait_for(lambda: self._sender.backlog.is_empty)  # so that MLflow has it before the kill

logger = Deaf(uri, experiment_name="my runs", tags={"team": 7}, save_artifact=True,
              tracking_token="hush-hush")
search(train, {"fails": tune.grid_search([False, True]), "a": {"b?": 1}}, "exp",
       [DieFirst(), logger])
assert "MLFLOW_TRACKING_TOKEN" not in os.environ

from mlflow import MlflowClient
client = MlflowClient(uri)
runs = client.search_runs([client.get_experiment_by_name("my runs").experiment_id])
Path("out.json").write_text(json.dumps([
    {"status": run.info.status, "params": run.data.params, "tags": run.data.tags,
     "loss": sorted([m.step, m.value] for m in client.get_metric_history(run.info.run_id, "loss")),
     "files": [file.path for file in client.list_artifacts(run.info.run_id)]}
    for run in sorted(runs, key=lambda run: run.info.run_name)
]))
"""


@pytest.mark.heavy
def test_tensorboard_reads_the_history_after_a_kill_and_a_resume(tmp_path):
    (result,), events = kill_and_resume(tmp_path, TRAIN + TENSORBOARD)
    assert history(result, "loss") == [1, 2, 3.5, 4.5, 5.5]
    assert events["ray/tune/loss"] == [[1, 1], [2, 2], [3, 3.5], [4, 4.5], [5, 5.5]]
    assert events["ray/tune/val/f1 (é)"][0] == [1, float("inf")]
    assert not {"ray/tune/text", "ray/tune/pid"} & events.keys()
    assert events["config"] == {"lr": 0.5, "net/kind": "é", "net/deep": True}


def test_events_are_rolled_back_with_a_retried_trial(fit):
    def train(config):
        if not tune.get_checkpoint():
            report_with(1, {"loss": 1})
            tune.report({"withdrawn": 2})
            raise ValueError("once")
        tune.report({"redone": 2})

    class Flush(tune.Callback):
        def on_trial_result(self, trial, **info):
            assert trial.metric_analysis  # which writes the files

    (result,) = fit(train, max_failures=1, callbacks=[TBXLoggerCallback(), Flush()])
    (path,) = Path(result.path).glob("events.out.tfevents.*")
    assert tensorboard.count(path) == 2
    assert [tag in path.read_bytes() for tag in (b"loss", b"withdrawn", b"redone")] == [1, 0, 1]


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("asked", [False, True])
def test_events_are_written_if_asked_for_or_with_tensorboardx(fit, monkeypatch, installed, asked):
    monkeypatch.setitem(sys.modules, "tensorboardX", json if installed else None)
    (result,) = fit(lambda config: 1, callbacks=[TBXLoggerCallback()] * asked)
    assert Path(result.path, tensorboard.EVENTS).exists() == (installed or asked)


@pytest.mark.heavy
def test_each_trial_is_one_mlflow_run_across_kills(tmp_path):
    for status in (-signal.SIGKILL, -signal.SIGKILL, 0):
        run(tmp_path, TRAIN + MLFLOW, status)
    killed, failed = json.loads((tmp_path / "out.json").read_text())
    assert (killed["status"], failed["status"]) == ("FINISHED", "FAILED")
    assert killed["loss"] == [[1, 1], [2, 2], [3, 3], [4, 4.5], [5, 5.5]]
    assert killed["params"] == {"fails": "False", "a/b_": "1"}
    assert killed["tags"]["team"] == "7"
    assert {"result.json", "checkpoint_000001_2"} <= set(killed["files"])
    stored = [path for path in (tmp_path / "exp").rglob("*") if path.is_file()]
    assert any(path.name.startswith("definition") for path in stored)
    assert not any(b"hush-hush" in path.read_bytes() for path in stored)


@pytest.mark.heavy
def test_a_uri_with_a_password_is_not_pickled(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    stored = cloudpickle.dumps(MLflowLoggerCallback("postgresql://me:hush@127.0.0.1/runs"))
    assert b"hush" not in stored
    with pytest.raises(tune.TuneError, match="Set MLFLOW_TRACKING_URI"):
        cloudpickle.loads(stored).setup()


def test_events_reach_the_bucket(fit, bucket):
    where = {"storage_path": bucket.uri, "storage_options": bucket.storage_options}
    fit(lambda config: 1, callbacks=[TBXLoggerCallback()], **where)
    keys = bucket.keys()
    assert sum(key.endswith(tensorboard.EVENTS) for key in keys) == 1


def test_results_that_mlflow_missed_are_read_from_the_bucket_after_a_resume(fit, bucket):
    steps = []

    class ReadStored(tune.Callback):
        def on_experiment_end(self, trials, **info):
            (trial,) = trials
            assert not Path(trial.local_path, "result.json").exists()
            steps.extend(point.step for point in _trial_info(trial).stored_points())

    where = {"storage_path": bucket.uri, "storage_options": bucket.storage_options}
    fit(lambda config: 1, resume=True, **where)
    fit(lambda config: 1, resume=True, callbacks=[ReadStored()], **where)
    assert steps == [1]
