"""Results are read by another Python, which has none of the user's code and cannot unpickle."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import xxhash
from resumable import Cut, train
from support import expected_digest

import steadytune as tune

ROOT = Path(__file__).parents[2]

READER = """
import importlib.util, json, pathlib, pickle, sys

def refuse(*args, **kwargs):
    raise SystemExit("something was unpickled")

pickle.load = pickle.loads = pickle.Unpickler = refuse
sys.addaudithook(lambda event, _: event == "pickle.find_class" and refuse())
sys.path += sys.argv[2:]
assert importlib.util.find_spec("resumable") is None

import steadytune

result = steadytune.load(sys.argv[1]).get_best_result(scope="all")
with result.checkpoint.as_directory() as folder:
    state = json.loads(pathlib.Path(folder, "state.json").read_text())
config = {key: str(value) for key, value in result.config.items()}
print(json.dumps([result.metrics["loss"], config, state]))
"""


def other_python():
    """The newest supported Python on this machine of another version than ours, if any."""
    folders = [*Path.home().glob(".pyenv/versions/*/bin"), *map(Path, os.get_exec_path())]
    found = [
        (minor, path)
        for folder in folders
        for path in folder.glob("python3.*")
        if (match := re.fullmatch(r"python3\.(\d+)", path.name))
        and 11 <= (minor := int(match[1])) != sys.version_info.minor
    ]
    for _, path in sorted(found, reverse=True):
        if subprocess.run([path, "-I", "-c", ""], capture_output=True).returncode == 0:
            return path
    return None


@pytest.fixture
def reader(request, tmp_path):
    """An interpreter, and the folders of the libraries that reading needs."""
    python = other_python()
    if python is None:
        return sys.executable, [Path(each.__file__).parents[1] for each in (msgspec, xxhash)]
    pins = [f"msgspec=={msgspec.__version__}", f"xxhash=={xxhash.VERSION}"]
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("-".join([python.name, *pins])) if cache else tmp_path / "libraries"
    if not (folder / "installed").exists():
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--target", folder, *pins], check=True)
        (folder / "installed").touch()
    return python, [folder]


def test_another_python_reads_results_without_the_users_modules(fit, tmp_path, reader):
    space = {"x": tune.grid_search([6, 3]), "shape": (2, 3), "model": Cut}
    fit(train, space, metric="loss", mode="min")
    python, libraries = reader
    command = [python, "-I", "-S", "-B", "-c", READER, tmp_path / "exp", ROOT / "src", *libraries]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loss, config, state = json.loads(done.stdout)
    assert (loss, config["x"], config["shape"]) == (0.5, "3", "(2, 3)")
    assert "resumable.Cut" in config["model"]
    assert state == {"step": 6, "digest": expected_digest(6)}
