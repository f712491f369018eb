"""The `mlflow` extra is enough for MLflow's default store."""

import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from killing import run
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SCRIPT = """
sys.modules.update(dict.fromkeys(set(HIDDEN) - set(sys.modules)))
os.environ.pop("MLFLOW_TRACKING_URI", None)
from steadytune.integration.mlflow import MLflowLoggerCallback

search(lambda config: {"loss": 0.5}, {"x": 1}, callbacks=[MLflowLoggerCallback()])

from mlflow import MlflowClient
(found,) = MlflowClient(f"sqlite:///{HERE}/mlflow.db").search_runs(["0"])
assert (found.info.status, found.data.metrics["loss"]) == ("FINISHED", 0.5)
"""


def installed_with(requirements):
    """The names of the distributions that these bring."""
    names = set()
    waiting = [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        if name not in names and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            names.add(name)
            waiting += [Requirement(text) for text in metadata.requires(name) or ()]
    return names


@pytest.mark.heavy
def test_the_extra_alone_logs_to_the_default_sql_store(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    present = installed_with(project["dependencies"] + project["optional-dependencies"]["mlflow"])
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if present.isdisjoint(map(canonicalize_name, owners)) and module != "steadytune"
    ]
    assert "optuna" in hidden  # which would bring SQLAlchemy along
    assert "may lack" not in run(tmp_path, f"HIDDEN = {hidden}" + SCRIPT)
