from pathlib import Path

import pytest
from support import history

import steadytune as tune
from steadytune.result import DEFAULT_METRIC, TRAINING_ITERATION


def test_local_dir_and_upload_dir_say_where_the_run_is(tmp_path):
    with pytest.warns(FutureWarning, match="local_dir.*use storage_path="):
        config = tune.RunConfig(name="exp", local_dir=tmp_path, verbose=0)
    results = tune.Tuner(lambda config: 1, run_config=config).fit()
    assert results.experiment_path == str(tmp_path / "exp")
    with pytest.warns(FutureWarning) as warned:
        sync = tune.SyncConfig(upload_dir="s3://bucket/prefix", sync_to_driver=False)
    assert [each.filename for each in warned] == [__file__] * 2
    assert tune.RunConfig(sync_config=sync).storage_path == "s3://bucket/prefix"
    with pytest.raises(ValueError, match="Give storage_path alone"):
        tune.RunConfig(storage_path=tmp_path, sync_config=sync)


def test_a_function_with_a_checkpoint_dir_argument_saves_and_is_restored(fit):
    def train(config, checkpoint_dir=None):
        start = int(Path(checkpoint_dir, "step").read_text()) if checkpoint_dir else 0
        for step in range(start + 1, 5):
            with tune.checkpoint_dir(step) as folder:
                Path(folder, "step").write_text(str(step))
            if step < 4:
                tune.report(step=step)
            assert checkpoint_dir or step < 2

    with pytest.warns(FutureWarning, match="checkpoint_dir argument.*get_checkpoint") as warned:
        (result,) = fit(train, max_failures=1)
    assert len(warned) == 1
    assert (result.status, history(result, "step")[:3]) == ("TERMINATED", [1, 2, 3])
    assert Path(result.checkpoint.path, "step").read_text() == "4"


@pytest.mark.parametrize(
    ("line", "alternative"),
    [
        ("tune.run_experiments", "one Tuner"),
        ("from steadytune import register_env", "with_parameters"),
        ("from steadytune.search.nevergrad import NevergradSearch", "OptunaSearch"),
        ("from steadytune.integration.mlflow import mlflow_mixin", "MLflowLoggerCallback"),
        ("tune.utils.wait_for_gpu", "reuse_actors=False"),
    ],
)
def test_a_name_that_is_not_offered_names_its_alternative(line, alternative):
    with pytest.raises(ImportError, match=f"does not offer Ray Tune's .* Use {alternative}"):
        exec(line)


def test_a_registered_name_stands_for_its_trainable(fit):
    tune.register_trainable("halve", lambda config: config["x"] / 2)
    (result,) = fit("halve", {"x": 3})
    assert result.metrics[DEFAULT_METRIC] == 1.5 and result.metrics[TRAINING_ITERATION] == 1
    assert Path(result.path).name.startswith("halve_")
    with pytest.raises(tune.TuneError, match="Did you mean 'halve'"):
        fit("halv")


def test_a_reporter_chooses_the_columns_and_their_order(fit, capsys):
    reporter = tune.CLIReporter(
        metric_columns={"val/acc": "accuracy"}, parameter_columns=["fixed"], sort_by_metric=True
    )
    reporter.add_parameter_column("x", "size")

    def train(config):
        return {"loss": config["x"], "val": {"acc": 0.5}, "hidden": 1}

    space = {"x": tune.grid_search([2, 1, 3]), "fixed": "yes", "y": tune.choice([7])}
    fit(train, space, progress_reporter=reporter, verbose=1, metric="loss", mode="min")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    head = ["trial", "status", "iter", "time", "loss", "accuracy", "fixed", "size", "reason"]
    last = len(lines) - lines[::-1].index(head)
    assert [row[4:8] for row in lines[last : last + 3]] == [[x, "0.5", "yes", x] for x in "123"]


def test_validate_save_restore_finds_a_checkpoint_that_cannot_move():
    class Sound(tune.Trainable):
        def step(self):
            return {}

        def save_checkpoint(self, checkpoint_dir):
            Path(checkpoint_dir, "weights").touch()
            return {"path": f"{checkpoint_dir}/weights"}

        def load_checkpoint(self, checkpoint):
            pass

    class Rooted(Sound):
        def load_checkpoint(self, checkpoint):
            Path(checkpoint["path"]).read_bytes()

    assert tune.utils.validate_save_restore(Sound) is True
    with pytest.raises(FileNotFoundError):
        tune.utils.validate_save_restore(Rooted)
