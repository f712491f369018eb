import io
import shutil
from pathlib import Path

import pytest
from cli_support import Place, live_driver, strict_json

from steadytune.cli import main


@pytest.fixture(scope="session")
def finished_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with live_driver(folder) as driver:
        (folder / "gate").touch()
        assert driver.wait(60) == 0
    return folder / "exp"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    with live_driver(folder):
        yield Place("live", str(folder / "exp"))


@pytest.fixture
def finished(finished_folder, tmp_path):
    """A copy, which a test may change."""
    return Place("finished", str(shutil.copytree(finished_folder, tmp_path / "results/exp")))


@pytest.fixture
def upload(bucket):
    """Copies an experiment's folder into the test's bucket."""

    def upload(folder):
        client = bucket.client()
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            key = f"results/exp/{path.relative_to(folder)}"
            client.put_object(Bucket=bucket.name, Key=key, Body=path.read_bytes())
        options = tuple(f"--storage-option={k}={v}" for k, v in bucket.storage_options.items())
        return Place("remote", f"{bucket.uri}/results/exp", options)

    return upload


@pytest.fixture
def remote(upload, finished_folder):
    return upload(finished_folder)


@pytest.fixture(params=["finished", "live", "remote"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a verb here and checks its status. Returns its output, or its one line of error."""

    def run(verb, place, *arguments, status=0, answer=""):
        where = [place.path, *place.options] if isinstance(place, Place) else [place]
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([verb, *map(str, [*where, *arguments])])
        out, err = capsys.readouterr()
        assert exit_.value.code == status, out + err
        if status == 2:
            assert err.count("\n") == 1, err
            return err
        return strict_json(out) if "--json" in arguments else out

    return run
