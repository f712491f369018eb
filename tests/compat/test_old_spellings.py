from pathlib import Path

import pytest
from support import history

import steadytune as tune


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


def test_a_name_that_is_not_offered_names_its_alternative():
    with pytest.raises(AttributeError, match="Use one Tuner for each experiment"):
        tune.run_experiments  # noqa: B018
