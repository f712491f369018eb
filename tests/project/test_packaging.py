"""What users install works away from the checkout. Nothing here needs a network."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SEARCH = """
import json
import steadytune as tune

results = tune.Tuner(
    lambda config: {"loss": (config["x"] - 2) ** 2, "home": __import__("steadytune").__file__},
    param_space={"x": tune.grid_search([1, 2, 3])},
    tune_config=tune.TuneConfig(metric="loss", mode="min"),
    run_config=tune.RunConfig(storage_path="results", verbose=0),
).fit()
best = results.get_best_result()
print(json.dumps([results.num_terminated, best.config, tune.__file__, best.metrics["home"]]))
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command, *arguments, cwd):
    offline = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"
    run(sys.executable, "-m", "pip", command, *offline, *arguments, cwd=cwd)


def build_wheel(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path / "dist", ROOT, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").iterdir()
    return wheel


def make_git_url(tmp_path):
    """A repository of the working tree, so that changes count before they are committed."""
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = "git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add the package"]):
        run(*git, *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("make_source", [build_wheel, make_git_url])
@pytest.mark.heavy
def test_an_install_runs_a_search_outside_the_checkout(make_source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path / "env")}))
    pip("install", "--no-compile", "--target", site, make_source(tmp_path), cwd=tmp_path)
    # This lends the dependencies. Their folder's own .pth files, which hold the checkout, are not
    # followed from here.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    output = run(tmp_path / "env/bin/python", "-c", SEARCH, cwd=tmp_path)

    finished, config, in_driver, in_worker = json.loads(output)
    assert (finished, config) == (3, {"x": 2})
    assert in_driver == in_worker == str(site / "steadytune/__init__.py")
    assert (site / "steadytune/py.typed").is_file()
    assert list(site.glob("steadytune-*.dist-info/licenses/LICENSE"))


def test_the_all_extra_holds_every_optional_feature():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    # Users bring their own.
    frameworks = {"keras", "lightgbm", "lightning", "mlflow", "transformers", "wandb", "xgboost"}
    features = sorted(extras.keys() - {"all", "demo", "dev", "heavy"} - frameworks)
    assert extras["all"] == [f"steadytune[{','.join(features)}]"]


def test_importing_the_api_loads_no_heavy_library(tmp_path):
    script = "import sys; from steadytune import *; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script, cwd=tmp_path).split())
    assert "steadytune.tuner" in loaded
    assert not loaded & {"pandas", "pyarrow", "IPython"}
