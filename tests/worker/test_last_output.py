import os
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("log_to_file", [False, True])
@pytest.mark.parametrize("leave", [sys.exit, os._exit])
def test_a_bare_status_comes_with_the_last_output(fit, leave, log_to_file):
    def train(config):
        print(*(f"line {number}" for number in range(1000)), sep="\n")
        print("error: --data is required", file=sys.stderr)
        leave(2)

    (result,) = fit(train, log_to_file=log_to_file)
    assert result.error.summary.endswith("2. Its last output: error: --data is required")
    for text in (result.error.traceback, Path(result.path, "error.txt").read_text()):
        assert "line 999\n" in text
        assert "line 900\n" not in text


def test_an_earlier_attempts_output_is_not_shown_as_the_last(fit, tmp_path):
    def train(config):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            print("from the first attempt")
        os._exit(3)

    (result,) = fit(train, max_failures=1)
    assert result.error.summary == "The trial's process exited with status 3."
