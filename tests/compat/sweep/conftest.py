import textwrap
from pathlib import Path

import pytest

from steadytune.cli import main
from steadytune.compat.sweep.plan import Options, Plan


@pytest.fixture
def write_sweep(tmp_path, monkeypatch):
    """Writes sweep.yaml, and a train.py if there is none, into an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("train.py").touch()
        data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        Path("sweep.yaml").write_bytes(data)

    return write


@pytest.fixture
def plan_of(write_sweep, tmp_path):
    def plan(text, **options):
        write_sweep(text)
        return Plan("sweep.yaml", Options(storage_path=str(tmp_path / "results"), **options))

    return plan


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert exit_.value.code == status, output
        return output

    return run
