"""A run imports only what it uses, and every name is still there when it is asked for."""

from support import run_script

PLAIN_RUN = """
    import sys
    import steadytune as tune

    def train(config):
        return {"modules": " ".join(sys.modules)}

    [result] = tune.Tuner(train, run_config=tune.RunConfig(storage_path=".", verbose=0)).fit()
    for modules, unused in (
        (sys.modules, ["schedulers.pbt", "schedulers.auto.policy", "backends.slurm"]),
        (sys.modules, ["storage.stores.object_store"]),
        (result.metrics["modules"].split(), ["schedulers", "controller", "storage.run", "driver"]),
    ):
        assert "steadytune.worker" in modules
        assert not [name for name in unused if f"steadytune.{name}" in modules], unused
"""

ATTRIBUTES = """
    import steadytune as tune

    assert tune.schedulers.pbt.PopulationBasedTraining is tune.schedulers.PopulationBasedTraining
    assert tune.search.optuna.OptunaSearch and tune.experiment.trial.Trial is tune.experiment.Trial
    for package in (tune.schedulers, tune.search, tune.backends, tune.experiment):
        assert set(package.__all__) <= set(dir(package))
        assert all(getattr(package, name) for name in package.__all__)
        assert not hasattr(package, "nonsense")
"""


def test_a_plain_run_and_its_workers_import_no_other_method_or_store(tmp_path):
    assert run_script(tmp_path, PLAIN_RUN) == ""


def test_names_and_submodules_load_as_they_are_asked_for(tmp_path):
    assert run_script(tmp_path, ATTRIBUTES) == ""
