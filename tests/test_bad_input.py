"""Bad input fails before any trial starts, in a few lines that name the fix."""

import contextlib
import os
import threading
import types

import pytest

import steadytune as tune


@pytest.fixture
def train(tmp_path):
    return lambda config: (tmp_path / "ran").touch()


@pytest.fixture
def refused(tmp_path):
    """Expects a short error with these phrases, and that no trial ran and nothing was stored."""

    @contextlib.contextmanager
    def check(kind, *phrases):
        with pytest.raises(kind) as caught:
            yield
        message = str(caught.value)
        assert [phrase for phrase in phrases if phrase not in message] == [], message
        assert len(message.replace(str(tmp_path), "")) < 300
        assert not (tmp_path / "ran").exists()
        assert not (tmp_path / "exp").exists()

    return check


def test_a_metric_without_a_mode_is_refused(fit, train, refused):
    with refused(ValueError, "'loss'", 'mode="min"'):
        fit(train, metric="loss")


@pytest.mark.parametrize("draw", [tune.uniform, tune.loguniform, tune.randint])
def test_reversed_bounds_are_refused(fit, train, refused, draw):
    with refused(ValueError, "9", "2", "lower"):
        fit(train, {"x": draw(9, 2)})


@pytest.mark.parametrize(
    ("cls", "wrong", "right"),
    [
        (tune.Tuner, "params_space", "param_space"),
        (tune.TuneConfig, "num_sample", "num_samples"),
        (tune.RunConfig, "storage", "storage_path"),
        (tune.CheckpointConfig, "num_keep", "num_to_keep"),
        (tune.FailureConfig, "max_failure", "max_failures"),
        (tune.LocalBackend, "cpus", "num_cpus"),
    ],
)
def test_an_unknown_argument_is_answered_with_the_nearest_one(refused, cls, wrong, right):
    with refused(TypeError, repr(wrong), f"Did you mean {right!r}?"):
        cls(**{wrong: 1})


@pytest.mark.parametrize(
    ("request_", "phrases"),
    [
        ({"cpu": 4}, ["needs 4 CPU, and 2 are available", "num_cpus="]),
        ({"gpu": 1}, ["needs 1 GPU, and 0 are available", "num_gpus="]),
        ({"licence": 1}, ["needs 1 licence", "resources={'licence': ...}"]),
        ({"cpus": 1}, ["Did you mean 'CPU'?"]),
        ({"cpu": -1}, ["'cpu'", "at least 0"]),
        ({"gpu": 1.5}, ["whole GPUs"]),
        ({}, ['{"cpu": 1}']),
        (2, ['{"cpu": 2']),
    ],
)
def test_an_impossible_request_for_resources_is_refused(fit, train, refused, request_, phrases):
    with refused(ValueError, *phrases):
        fit(tune.with_resources(train, request_), backend=tune.LocalBackend(num_gpus=0))


def test_a_lock_two_attributes_deep_is_named(fit, refused):
    model = types.SimpleNamespace(size=3, cache=types.SimpleNamespace(guard=threading.Lock()))

    def train(config):
        return model.size + assigned_later

    class Train(tune.Trainable):
        def step(self):
            return {"size": model.size}

    for trainable in (train, Train, tune.with_parameters(lambda config, model: 0, model=model)):
        with refused(TypeError, "`model.cache.guard`", "Create it inside the trainable"):
            fit(trainable)
    assigned_later = 1  # Until here `train` has an empty cell, which the search must get past.


def test_a_trainable_that_cannot_take_a_config_is_refused(fit, refused):
    with refused(ValueError, "'data'", "with_parameters"):
        fit(lambda config, data: 0)
    with refused(TypeError, "subclass of steadytune.Trainable"):
        fit(dict)


def test_a_storage_path_below_a_file_is_refused(fit, train, refused, tmp_path):
    (tmp_path / "file").touch()
    with refused(tune.StorageError, str(tmp_path / "file"), "storage_path"):
        fit(train, storage_path=tmp_path / "file" / "results")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_storage_path_is_refused(fit, train, refused, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    with refused(tune.StorageError, "Permission denied", "storage_path"):
        fit(train, storage_path=tmp_path / "locked")


def test_a_misspelt_metric_suggests_the_right_one(make_tuner):
    tuner = make_tuner(lambda config: {"accuracy": 1}, metric="acuracy", mode="max", num_samples=50)
    with pytest.raises(tune.TuneError, match="Did you mean 'accuracy'"):
        tuner.fit()
    assert len(tuner.get_results()) < 50
