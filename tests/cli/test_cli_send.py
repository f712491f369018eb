"""`steadytune send`, inside a trial and outside."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import history

import steadytune as tune
from steadytune.cli import main


def send(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["send", *arguments])
    return caught.value.code


def test_values_keep_their_kinds_and_the_command_is_found_on_any_path(fit):
    words = """a=1 b=1e-3 c=-inf d=nan e=true 'f=two words=2' 'g="007"' val/loss=.5"""
    (result,) = fit(tune.Command(f"steadytune send {words}", env={"PATH": os.defpath}))
    expected = {"a": 1, "b": 0.001, "c": -math.inf, "d": math.nan, "e": True}
    expected |= {"f": "two words=2", "g": "007", "val/loss": 0.5}
    assert repr({name: result.metrics[name] for name in expected}) == repr(expected)


def test_the_status_tells_a_kept_result_from_a_refusal_and_from_the_end(fit, tmp_path):
    script = """
        mkdir state; echo 1 > state/step
        steadytune send n=1 --checkpoint=state; echo status $?
        steadytune send n=2 --checkpoint state/step; echo status $?
        RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 steadytune send n=3; echo status $?
        steadytune send n=4; echo status $?
    """
    (result,) = fit(tune.Command(["sh", "-c", script], cwd=tmp_path), stop={"n": 4})
    lines = Path(result.path, "output.log").read_text().splitlines()
    assert [line[-1] for line in lines if line.startswith("status")] == ["0", "2", "0", "1"]
    assert history(result, "n") == [1, 4]
    assert Path(result.checkpoint.path, "step").read_text() == "1\n"


def test_outside_a_trial_it_only_says_so(capsys):
    assert send("loss=1", "--checkpoint", "absent") == 0
    assert capsys.readouterr() == ("", "steadytune: send does nothing outside a trial.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to send"),
        (["loss", "0.3"], "'loss' is not NAME=VALUE"),
        (["=1"], "is not NAME=VALUE"),
        (["loss="], "'loss' has no value"),
        (["a=1", "a=2"], "'a' is given twice"),
        (["a=1", "--checkpoint"], "needs a folder"),
        (["a=1", "--checkpoint=b", "--checkpoint=c"], "given twice"),
        (["--loss=1"], "no option '--loss'"),
    ],
)
def test_bad_arguments_get_one_line(capsys, arguments, message):
    assert send(*arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_it_has_help_like_any_verb(capsys):
    assert send("--help") == 0
    assert "--checkpoint DIR" in capsys.readouterr().out


def test_it_imports_no_library():
    source = (
        "import atexit, sys; before = set(sys.modules); "
        "atexit.register(lambda: print(*sys.modules.keys() - before)); "
        "from steadytune.cli import main; main(['send', 'a=1'])"
    )
    imported = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    packages = {name.partition(".")[0] for name in imported}
    assert packages - sys.stdlib_module_names == {"steadytune"}
