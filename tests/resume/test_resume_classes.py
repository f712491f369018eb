"""Checkpoints of class trainables can be moved, whatever `save_checkpoint` returns."""

import os
from pathlib import Path

import pytest
from resumable import assert_whole, cut_short
from support import chain, run_script

import steadytune as tune


class Saving(tune.Trainable):
    def setup(self, config):
        self.digest = ""
        self.loaded = None

    def step(self):
        step = self.iteration + 1
        self.digest = chain(self.digest, step)
        return {"step": step, "digest": self.digest, "loaded": self.loaded, "done": step == 6}

    def save_checkpoint(self, folder):
        Path(folder, "save-2.data").write_text(self.digest)
        Path(folder, "checkpoint").write_text(
            f'model_checkpoint_path: "{folder}/save-2"\n'
            'all_model_checkpoint_paths: "/elsewhere/save-1"\n'
            f'all_model_checkpoint_paths: "{folder}/save-2"\n'
        )
        return {
            "dict": {"digest": self.digest},
            "file": Path(folder, "save-2.data"),
            "prefix": f"{folder}/save-2",
            "folder": folder,
            "none": None,
            "outside": os.path.dirname(folder),
            "escaping": f"{folder}/../save-2",
            "number": 7,
        }[self.config["returns"]]

    def load_checkpoint(self, checkpoint):
        self.loaded = checkpoint
        if isinstance(checkpoint, dict):
            self.digest = checkpoint["digest"]
        else:
            rest = {"file": "", "prefix": ".data"}.get(self.config["returns"], "/save-2.data")
            self.digest = Path(checkpoint + rest).read_text()


@pytest.mark.parametrize(
    ("returns", "name"),
    [("dict", None), ("file", "save-2.data"), ("prefix", "save-2"), ("folder", ""), ("none", "")],
)
def test_load_checkpoint_gets_what_was_returned_in_the_new_folder(fit, tmp_path, returns, name):
    cut_short(fit, {"returns": returns}, at=2, trainable=Saving)
    (tmp_path / "exp").rename(tmp_path / "moved")
    (result,) = tune.Tuner.restore(tmp_path / "moved", Saving).fit()
    assert_whole(result)
    folder = Path(result.path, "checkpoint_000000")
    expected = {"digest": chain(chain("", 1), 2)} if name is None else str(folder / name)
    assert result.metrics["loaded"] == expected
    assert (folder / "checkpoint").read_text().splitlines() == [
        'model_checkpoint_path: "save-2"',
        'all_model_checkpoint_paths: "save-2"',
    ]


@pytest.mark.parametrize("returns", ["outside", "escaping", "number"])
def test_a_path_outside_or_another_type_is_a_value_error(fit, returns):
    (result,) = fit(Saving, {"returns": returns})
    assert isinstance(result.error, ValueError) and "a path inside" in result.reason
    assert result.checkpoint is None


SAVER = """
import os

import tensorflow as tf

import steadytune as tune
from resumable import Cut

v1 = tf.compat.v1


class Model(tune.Trainable):
    def setup(self, config):
        v1.disable_eager_execution()
        with tf.Graph().as_default():
            weight = v1.get_variable("weight", initializer=1.0)
            self.double = weight.assign(weight * 2)
            self.saver, self.session = v1.train.Saver(max_to_keep=1), v1.Session()
            self.session.run(v1.global_variables_initializer())
        self.loaded = self.latest = None

    def step(self):
        weight = float(self.session.run(self.double))
        paths = {"loaded": self.loaded, "latest": self.latest}
        return {"step": self.iteration + 1, "weight": weight, **paths}

    def save_checkpoint(self, folder):
        return self.saver.save(self.session, f"{folder}/save", global_step=self.iteration)

    def load_checkpoint(self, prefix):
        self.loaded, self.latest = prefix, tf.train.latest_checkpoint(os.path.dirname(prefix))
        self.saver.restore(self.session, prefix)


run_config = tune.RunConfig(
    name="old",
    storage_path=".",
    stop={"step": 4},
    callbacks=[Cut(2)],
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
)
try:
    tune.Tuner(Model, run_config=run_config).fit()
except tune.TuneError:
    os.rename("old", "new")
    tune.Tuner.restore("new", Model).fit()
"""


@pytest.mark.heavy
def test_a_tensorflow_saver_resumes_in_a_moved_folder(tmp_path):
    here = Path(__file__).parent
    output = run_script(tmp_path, SAVER, env={"PYTHONPATH": f"{here}{os.pathsep}{here.parent}"})
    assert (tmp_path / "new").exists(), output
    (result,) = tune.load(tmp_path / "new")
    assert result.metrics_dataframe["weight"].tolist() == [2, 4, 8, 16]
    prefix = f"{result.path}/checkpoint_000001/save-2"
    assert result.metrics["loaded"] == result.metrics["latest"] == prefix
    # max_to_keep makes the Saver delete its earlier saves, which must not be the stored ones.
    kept = [Path(checkpoint.path) for checkpoint, _ in result.best_checkpoints]
    assert [[path.name for path in folder.glob("*.index")] for folder in kept] == [
        [f"save-{step}.index"] for step in (1, 2, 3, 4)
    ]
