import io
import os
import subprocess
import sys
from math import nan
from pathlib import Path

import journals
import pytest
from journals import RunBuilder

from steadytune.display import board, make_display
from steadytune.experiment.records import Cause, Status


@pytest.fixture
def writer(tmp_path, monkeypatch):
    writer = RunBuilder(tmp_path / "digits", metric="score", mode="max", planned=4)
    monkeypatch.setattr(board, "monotonic", lambda: writer.elapsed)
    return writer


def watch(writer, verbose=1):
    display = make_display(writer.run, writer.state, verbose)
    writer.observers.append(display)
    return display


def summary_of(writer, capsys):
    make_display(writer.run, writer.state, 1).summarise()
    return capsys.readouterr().out


def script(path, verbose, body):
    lines = (
        "import sys",
        "from journals import RunBuilder",
        "from steadytune.display import make_display",
        f"writer = RunBuilder({str(path)!r}, metric='score', mode='max')",
        f"display = make_display(writer.run, writer.state, {verbose})",
        "writer.observers.append(display)",
        "with display: writer.trial([1]); display.refresh()",
        "display.summarise()",
        body,
    )
    environment = os.environ | {"PYTHONPATH": str(Path(journals.__file__).parent)}
    return {"args": [sys.executable, "-c", "\n".join(lines)], "env": environment}


@pytest.mark.parametrize("verbose", [0, 1])
def test_silence_and_the_log_import_nothing_heavy(tmp_path, verbose):
    check = "assert not {'rich', 'numpy', 'pandas', 'IPython'} & set(sys.modules)"
    done = subprocess.run(**script(tmp_path, verbose, check), capture_output=True, check=True)
    assert bool(done.stdout) == bool(verbose)


def test_broken_pipe_ends_neither_the_run_nor_later_prints(tmp_path):
    read, write = os.pipe()
    os.close(read)
    with open(write, "wb") as pipe:
        done = subprocess.run(
            **script(tmp_path, 3, "print('later')"), stdout=pipe, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("state", ["closed", "missing", "ascii"])
def test_run_outlives_a_stdout_that_cannot_take_its_text(writer, monkeypatch, state):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    if state == "closed":
        stream.close()
    monkeypatch.setattr(sys, "stdout", None if state == "missing" else stream)
    with watch(writer, 3) as display:
        writer.trial([1], {"größe": "模"})
    display.summarise()
    if state == "ascii":
        assert rb"gr\xf6\xdfe = '\u6a21'" in stream.buffer.getvalue()


def test_progress_lines_grow_apart(writer, capsys):
    with watch(writer) as display:
        writer.report(writer.start(writer.create()), {"score": 0.5})
        for writer.elapsed in range(3600):
            display.refresh()
    first, _, *lines = capsys.readouterr().out.splitlines()
    assert first == "Tuning train: 4 trials, maximising score"
    assert lines[0] == "0/4 finished in 5.0s; 1 running; best so far score=0.5 from train_r1_00000"
    assert [line.split()[3] for line in lines[1:4]] == ["15s;", "35s;", "1m15s;"]
    assert len(lines) == 11


def test_new_bests_are_rate_limited_and_the_last_is_not_lost(writer, capsys):
    with watch(writer) as display:
        for score in range(50):
            writer.trial([score], {"lr": score})
            display.refresh()
        for writer.elapsed in (10, 20):
            display.refresh()
    assert [line for line in capsys.readouterr().out.splitlines() if "New best" in line] == [
        "New best: score=0 from train_r1_00000 (lr=0)",
        "New best: score=49 from train_r1_00049 (lr=49)",
    ]


def test_each_cause_of_failure_is_told_once(writer, capsys):
    with watch(writer):
        for error in (ValueError("at 1"), ValueError("at 2.5e-3"), KeyError("x")):
            writer.trial([], error=error)
    assert [line for line in capsys.readouterr().out.splitlines() if "failed" in line] == [
        "train_r1_00000 failed: ValueError: at 1",
        "train_r1_00002 failed: KeyError: 'x'",
    ]


@pytest.mark.parametrize(("verbose", "shown"), [(1, []), (2, [0, 2]), (3, [0, 1, 2])])
def test_verbose_adds_trials_and_then_results(writer, capsys, verbose, shown):
    with watch(writer, verbose):
        writer.trial([{"score": 0.5, "val": {"loss": nan}, "curve": [1, 2]}], {"lr": 0.1})
    lines = [
        "train_r1_00000 started: lr=0.1",
        "train_r1_00000 iteration 1: score=0.5, val/loss=nan",
        "train_r1_00000 is TERMINATED after 1 iteration, score=0.5: completed",
    ]
    assert capsys.readouterr().out.splitlines()[2:] == [lines[index] for index in shown]


def test_resume_says_what_is_finished_and_what_goes_on(writer, capsys):
    writer.trial([1])
    writer.start(writer.create())
    writer.create()
    with watch(RunBuilder(writer.run.store.locate())):
        assert "The run continues: 1 trial finished, 2 to go on." in capsys.readouterr().out


def test_summary_names_the_best_trial_and_both_checkpoints(writer, capsys):
    writer.trial([0.5, 0.9, 0.6], {"lr": 0.1}, save=True)
    writer.trial([0.7], {"lr": 0.123456789, "net": {"act": "relu"}}, save=True)
    writer.elapsed = 65
    writer.close()
    path = writer.run.store.locate()
    assert summary_of(writer, capsys).splitlines() == [
        "",
        "Finished in 1m05s: 2 trials (2 terminated).",
        f"Experiment: {path}",
        "",
        "Best trial: train_r1_00001, with score=0.7",
        "  lr      = 0.123456789",
        "  net/act = 'relu'",
        "Its latest checkpoint (score=0.7 at iteration 1):",
        f"  {path}/train_r1_00001/checkpoint_000000",
        "The run's best checkpoint (score=0.9 at iteration 2 of train_r1_00000):",
        f"  {path}/train_r1_00000/checkpoint_000001",
    ]


def test_summary_groups_failures_by_cause_commonest_first(writer, capsys):
    for word in "abcdefg":
        writer.trial([], error=KeyError(word * 10_000))
    for size in (1.5, 20, 300):
        writer.trial([], error=MemoryError(f"needs {size} GiB at {id(size):#x}"))
    writer.close()
    text = summary_of(writer, capsys)
    assert "10 trials failed:\n  3 x MemoryError: needs 1.5 GiB" in text
    assert f" {writer.run.store.locate()}/train_r1_00007/error.txt\n" in text
    assert "and 3 more with 3 other causes" in text
    retry = "RunConfig(name='digits', resume=ResumeConfig(errored=ResumeConfig.ResumeType.RESUME))"
    assert retry in text
    assert len(text) < 4000 and "incomplete" not in text


@pytest.mark.parametrize("reason", ["interrupted: SIGTERM", None])
def test_summary_of_an_incomplete_run_says_why_and_how_to_continue(writer, capsys, reason):
    writer.end(writer.start(writer.create()), Status.PAUSED, Cause.INTERRUPTED, "interrupted")
    if reason:
        writer.close(reason, complete=False)
    text = summary_of(writer, capsys)
    assert f"The run is incomplete: {reason or 'the driver failed'}." in text
    assert "RunConfig(name='digits', resume=True)" in text


def test_nan_is_never_the_best(writer, capsys):
    writer.trial([nan], save=True)
    text = summary_of(writer, capsys)
    assert "There is no best trial" in text and "checkpoint" not in text


def test_without_a_metric_nothing_is_best(tmp_path_factory, capsys):
    writer = RunBuilder(tmp_path_factory.mktemp("plain"))
    with watch(writer, 3) as display:
        writer.trial([1], save=True)
        display.refresh()
    display.summarise()
    assert "best" not in capsys.readouterr().out.lower()


def test_control_characters_are_spelt_out(tmp_path, capsys):
    text = "a\x1b[2J\x9b\x07\u202e"
    writer = RunBuilder(tmp_path / text, metric=text, mode="min")
    with watch(writer, 3) as display:
        writer.trial([{text: 1, "note": text}], {text: text}, True, ValueError(text), name=text)
        display.refresh()
    display.summarise()
    out = capsys.readouterr().out
    assert out.replace("\n", "").isprintable()
    assert r"ValueError: a\x1b[2J\x9b\x07\u202e" in out


@pytest.mark.parametrize(("used", "is_spent"), [(12.5, True), (5, False)])
def test_the_advice_after_a_spent_time_budget_is_to_raise_it(tmp_path, capsys, used, is_spent):
    writer = RunBuilder(tmp_path, time_budget_s=10)
    writer.elapsed = used
    writer.close("interrupted", complete=False)
    text = summary_of(writer, capsys)
    assert ("has used 12.5 s" in text, "raise time_budget_s" in text) == (is_spent, is_spent)
    assert "resume=True" in text
