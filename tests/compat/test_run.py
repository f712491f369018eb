import functools

import pytest
from support import report_with, state_of

import steadytune as tune


@pytest.fixture
def run(tmp_path):
    return functools.partial(tune.run, name="exp", storage_path=tmp_path, verbose=0)


def curve(config):
    """Reports three losses. If `x` is `fails`, its first attempt raises after the first."""
    start = state_of(tune.get_checkpoint(), 0)
    for step in range(start, 3):
        report_with(step + 1, {"loss": config["x"] * [2, 1, 3][step]})
        if config["x"] == config.get("fails") and start == 0:
            raise RuntimeError("a bad batch")


def test_the_analysis_has_the_best_trial_and_the_frames(run):
    space = {"x": tune.grid_search([3, 1, 2]), "deep": {"a": 1}}
    analysis = run(curve, config=space, metric="loss", mode="min", resources_per_trial={"cpu": 2})
    best = analysis.best_trial
    assert best is analysis.trials[1]
    assert best.placement_group_factory.required_resources == {"CPU": 2}
    assert best.metric_analysis["loss"]["avg"] == 2
    assert (analysis.best_config["x"], analysis.best_result["loss"]) == (1, 3)
    assert analysis.get_best_config("loss", "max")["x"] == 3
    assert state_of(analysis.best_checkpoint) == 2
    assert state_of(analysis.get_last_checkpoint(best)) == 3
    assert analysis.best_dataframe["loss"].tolist() == [2, 1, 3]
    assert analysis.best_result_df.index.tolist() == [best.trial_id]
    assert (
        analysis.results_df["loss"].tolist() == analysis.dataframe()["loss"].tolist() == [9, 3, 6]
    )
    assert analysis.dataframe("loss", "min")["loss"].tolist() == [3, 1, 2]
    assert analysis.get_all_configs(True)[best.trial_id] == {"config/x": 1, "config/deep/a": 1}
    assert [len(frame) for frame in analysis.trial_dataframes.values()] == [3, 3, 3]
    stored = tune.ExperimentAnalysis(analysis.experiment_path, default_mode="max")
    assert stored.best_config["x"] == 3


@pytest.mark.parametrize("retry", ["AUTO+ERRORED", tune.ResumeConfig(errored="resume")])
def test_a_failed_trial_raises_and_a_resume_can_retry_it(run, retry):
    space = {"x": tune.grid_search([1, 2]), "fails": 2}
    with pytest.raises(tune.TuneError, match="Trials did not complete") as raised:
        run(curve, config=space)
    assert [trial.config["x"] for trial in raised.value.args[1]] == [2]
    again = run(curve, config=space, resume=True, raise_on_failed_trial=False)
    assert [trial.status for trial in again.trials] == ["TERMINATED", "ERROR"]
    retried = run(curve, config=space, resume=retry)
    assert [trial.last_result["training_iteration"] for trial in retried.trials] == [3, 3]


def test_resume_true_needs_a_stored_run_and_auto_does_not(run):
    with pytest.raises(tune.StorageError, match="not a steadytune experiment"):
        run(curve, config={"x": 1}, resume=True)
    assert len(run(curve, config={"x": 1}, resume="AUTO").trials) == 1


def test_old_spellings_work_and_warn(tmp_path):
    old = {"local_dir": tmp_path, "keep_checkpoints_num": 1, "checkpoint_score_attr": "min-loss"}
    with pytest.warns(FutureWarning) as warned:
        (trial,) = tune.run(curve, config={"x": 1}, verbose=0, **old).trials
    assert [each.filename for each in warned] == [__file__] * 3
    kept = sorted(path.name[-1] for path in tmp_path.glob("*/*/checkpoint_*"))
    assert (kept, trial.path.startswith(str(tmp_path))) == (["1", "2"], True)


def test_a_class_is_saved_at_its_end_only_when_asked(run):
    class Once(tune.Trainable):
        def step(self):
            return {"done": True}

        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, checkpoint):
            pass

    assert run(Once).trials[0].checkpoint is None
    assert run(Once, checkpoint_config={"checkpoint_at_end": True}).trials[0].checkpoint


def test_no_argument_is_ignored(run):
    with pytest.raises(TypeError, match="Did you mean 'num_samples'"):
        run(curve, num_sample=2)
    with pytest.raises(TypeError, match=r"export_formats.* is not offered"):
        run(curve, export_formats=["onnx"])
    with pytest.raises(ValueError, match="AUTO\\+ERRORED"):
        run(curve, resume="LOCAL")
