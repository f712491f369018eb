import os
import pickle
import shutil
from pathlib import Path

import pytest
from support import checkpoint_folders, report_with, state_of

import steadytune as tune


def test_report_copies_the_checkpoint_before_it_returns(fit):
    def train(config):
        for step in range(3):
            Path("model").write_text(str(step))
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory("."))
            Path("model").write_text("overwritten")

    (result,) = fit(train)
    saved = [Path(result.path, name, "model").read_text() for name in checkpoint_folders(result)]
    assert saved == ["0", "1", "2"]
    assert result.metrics["checkpoint_dir_name"] == "checkpoint_000002"


@pytest.mark.parametrize("kind", ["function", "class"])
def test_links_empty_folders_and_metadata_come_back(fit, tmp_path, kind):
    def write(folder):
        Path("outside").mkdir()
        Path("outside/data").write_text("linked")
        Path(folder, "empty/inner").mkdir(parents=True)
        Path(folder, "é #1").touch()
        Path(folder, "file").symlink_to(Path("outside/data").absolute())
        Path(folder, "folder").symlink_to(Path("outside").absolute())
        tune.Checkpoint(folder).set_metadata({"epoch": 1})

    def train(config):
        write("saved")
        tune.report({}, checkpoint=tune.Checkpoint("saved"))

    class Train(tune.Trainable):
        def step(self):
            return {"done": True}

        def save_checkpoint(self, checkpoint_dir):
            write(checkpoint_dir)

    (result,) = fit(train if kind == "function" else Train)
    shutil.rmtree(Path(result.path, "files"))
    result.checkpoint.update_metadata({"best": True})
    copy = Path(result.checkpoint.to_directory(tmp_path / "copy"))
    texts = [(copy / name).read_text() for name in ("file", "folder/data", "é #1")]
    assert texts == ["linked", "linked", ""]
    assert (copy / "empty/inner").is_dir()
    assert tune.Checkpoint(copy).get_metadata() == {"epoch": 1, "best": True}


def test_a_checkpoint_that_cannot_be_copied_fails_its_trial_and_leaves_nothing(fit):
    def train(config):
        os.mkdir("broken")
        os.symlink("nowhere", "broken/link")
        folder = config["folder"]
        tune.report({}, checkpoint=tune.Checkpoint(folder) if folder else "a string")

    advice = {
        "missing": "no checkpoint folder",
        "broken": "broken link",
        "..": "a folder of their own",
        "": "Checkpoint.from_directory",
    }
    for result in fit(train, {"folder": tune.grid_search(list(advice))}):
        assert advice[result.config["folder"]] in result.error.summary
        assert checkpoint_folders(result) == []


def test_a_changed_checkpoint_is_not_handed_out_even_after_pickling(fit):
    (result,) = fit(lambda config: report_with(1, {}))
    checkpoint = pickle.loads(pickle.dumps(result.checkpoint))
    assert (checkpoint, state_of(checkpoint)) == (result.checkpoint, 1)
    Path(checkpoint.path, "state.json").write_text("2")
    with pytest.raises(tune.StorageError, match=r"'state\.json' has changed"):
        state_of(checkpoint)


def test_a_checkpoint_used_as_a_path_points_to_as_directory(tmp_path):
    with pytest.raises(TypeError, match="as_directory"):
        os.path.join(tune.Checkpoint(tmp_path), "model")
