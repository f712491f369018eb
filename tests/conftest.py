import pytest

import steadytune as tune


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    """The same slots and no GPUs on any machine, in this process and in scripts."""
    monkeypatch.setenv("STEADYTUNE_NUM_CPUS", "2")
    for name in ("STEADYTUNE_NUM_GPUS", "OMP_NUM_THREADS", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def make_tuner(tmp_path):
    """Builds a silent Tuner for `tmp_path / "exp"`, sorting keywords into the config classes."""

    def make(trainable, space=None, *, backend=None, **settings):
        def take(cls):
            return {key: settings.pop(key) for key in cls.__dataclass_fields__ if key in settings}

        run = {"name": "exp", "storage_path": tmp_path, "verbose": 0}
        run["checkpoint_config"] = tune.CheckpointConfig(**take(tune.CheckpointConfig))
        run["failure_config"] = tune.FailureConfig(**take(tune.FailureConfig))
        run_config = tune.RunConfig(**run | take(tune.RunConfig))
        return tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**settings),
            run_config=run_config,
            backend=backend,
        )

    return make


@pytest.fixture
def fit(make_tuner):
    """`fit(trainable, space, metric="loss", num_to_keep=1, ...)` runs a search."""
    return lambda *args, **settings: make_tuner(*args, **settings).fit()
