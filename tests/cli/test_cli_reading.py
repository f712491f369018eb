import csv
import importlib
import io
import os
import pickle
import pty
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from cli_support import ENV, NASTY, live_driver, start_command, strict_json
from journals import RunBuilder
from support import report_with, state_of

import steadytune as tune
from steadytune.cli.app import app
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.results.live import Phase, phase_of, process_lives
from steadytune.storage.journal.format import FORMAT, Header, seal
from steadytune.storage.stores.folder import Folder


def test_ls_lists_an_experiment_or_those_below_a_path(cli, place):
    above = replace(place, path=place.path.removesuffix("/exp"))
    state = "running" if place.kind == "live" else "finished"
    for where in (place, above):
        (run,) = cli("ls", where, "--json")
        assert (run["experiment"], run["run"], run["state"]) == ("exp", 1, state)
    assert "loss=-3.5" in cli("ls", above)


def test_status_counts_trials_and_names_the_best(cli, place):
    run = cli("status", place, "--json")
    last = "RUNNING" if place.kind == "live" else "TERMINATED"
    assert [trial["status"] for trial in run["trials"]] == ["TERMINATED", "TERMINATED", last]
    counts = {"TERMINATED": 2, "RUNNING": 1} if place.kind == "live" else {"TERMINATED": 3}
    assert run["counts"] == counts
    assert run["best"]["trial_id"] == run["trials"][0]["trial_id"]
    assert run["trials"][0]["metrics"]["odd"] == "NaN"
    assert last in cli("status", place).splitlines()[-1]


def test_best_gives_the_config_and_checkpoint(cli, place):
    best = cli("best", place, "--json")
    assert (best["score"], best["config"]["x"]) == (-3.5, 0)
    assert best["checkpoint"] == f"{best['path']}/checkpoint_000002"
    assert cli("best", place, "--mode", "max", "--json")["config"]["x"] == 2


def test_logs_spell_out_escape_codes_unless_raw(cli, place):
    assert cli("logs", place, 0).splitlines() == [rf"step {n} =[bold]x\x1b[31m" for n in (1, 2, 3)]
    raw = cli("logs", place, 0, "--raw")
    assert raw.startswith(f"step 1 {NASTY}\n")
    assert cli("logs", place, 0, "--json") == {"output.log": raw}


def test_show_tells_of_a_failure_and_its_retry(cli, place):
    story = cli("show", place, 1, "--json")
    kinds = [event["event"] for event in story["events"] if event["event"] != "rewound"]
    assert " ".join(kinds) == "created started reported failed decided started reported decided"
    assert [each["iteration"] for each in story["checkpoints"]] == [1, 2, 3]
    text = cli("show", place, 1)
    assert "iterations 1 to 2" in text and "attempt 2 started from" in text
    assert "raise OSError" in text


def test_show_folds_an_amendment_into_the_results_before_the_decision(cli, tmp_path):
    writer = RunBuilder(tmp_path)
    trial = writer.start(writer.create())
    for score in (1, 2):
        writer.report(trial, {"score": score})
    writer.write(r.Decided(trial, r.Status.TERMINATED, r.Cause.PRUNED, "pruned"))
    writer.write(r.Amended(trial, {"score": 7}))
    *_, reported, decided = cli("show", tmp_path, trial, "--json")["events"]
    assert (reported["results"], reported["metrics"]) == (2, {"score": 7})
    assert decided["event"] == "decided"


def test_show_tells_of_a_clone_on_both_sides(cli, fit):
    def train(config):
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 3):
            report_with(step, {"loss": config["x"]})

    pbt = tune.schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=1,
        hyperparam_mutations={"x": tune.uniform(0, 10)},
        synch=True,
    )
    space = {"x": tune.grid_search([1.0, 9.0])}
    path = fit(train, space, metric="loss", mode="min", scheduler=pbt).experiment_path
    donor, taker = (cli("show", path, index, "--json") for index in (0, 1))
    given = next(event for event in donor["events"] if event["event"] == "donated")
    taken = next(event for event in taker["events"] if event["event"] == "cloned")
    assert (given["to"], taken["donor"]) == (taker["trial_id"], donor["trial_id"])
    assert given["checkpoint"] == taken["checkpoint"]
    assert f"cloned from {donor['name']} at checkpoint_000000; x: 1.0 -> " in cli("show", path, 1)


def test_status_lists_some_trials_unless_asked_for_all(cli, finished, monkeypatch):
    monkeypatch.setattr("steadytune.cli.status._MAX_ROWS", 2)
    assert cli("status", finished).endswith("and 1 more, which --all lists\n")
    assert cli("status", finished, "--all").count("TERMINATED") == 3


def test_export_writes_each_format(cli, place, tmp_path):
    import pyarrow.parquet

    rows = list(csv.DictReader(io.StringIO(cli("export", place))))
    assert len(rows) == 3
    assert rows[0]["loss"] == "-3.5"
    assert rows[0]["config/text"] == rows[0]["'@note"] == f"'{NASTY}"
    lines = cli("export", place, "--all", "--format", "jsonl").splitlines()
    assert len(lines) == (8 if place.kind == "live" else 9)
    assert strict_json(lines[0])["config/text"] == NASTY
    cli("export", place, "--all", "-o", tmp_path / "all.parquet")
    losses = pyarrow.parquet.read_table(tmp_path / "all.parquet")["loss"].to_pylist()
    assert losses == [strict_json(line)["loss"] for line in lines]


def test_verify_passes_a_whole_run(cli, place):
    found = cli("verify", place, "--json")
    assert found["ok"] and found["checkpoints"] == (8 if place.kind == "live" else 9)


def test_report_writes_a_page(cli, place, tmp_path):
    cli("report", place, "-o", tmp_path / "page.html")
    assert "train_" in (tmp_path / "page.html").read_text()


def test_readers_take_no_lock_unpickle_nothing_and_print_no_escape_code(cli, live, monkeypatch):
    for owner, name in ((Folder, "lock"), (pickle, "loads"), (pickle, "load")):
        monkeypatch.setattr(owner, name, None)
    for verb, *trial in (["ls"], ["status"], ["best"], ["verify"], ["show", 1], ["logs", 1]):
        assert "\x1b" not in cli(verb, live, *trial)
    assert r"flaky =[bold]x\x1b[31m" in cli("show", live, 1)
    assert "config/hook" in cli("export", live, "--all")


def test_a_trial_is_an_id_a_name_a_folder_or_an_index(cli, tmp_path):
    writer = RunBuilder(tmp_path)
    writer.trial([1])
    trial_id = writer.trial([1], name="unlike-its-folder")
    for word in (trial_id, "unlike-its-folder", f"{tmp_path}/train_{trial_id}/", 1):
        assert cli("show", tmp_path, word, "--json")["trial_id"] == trial_id


def test_verify_names_a_damaged_checkpoint_or_journal(cli, finished, upload):
    file = min(Path(finished.path).glob("*/checkpoint_000001/state.json"))
    file.write_text("7")
    for where in (finished, upload(finished.path)):
        (problem,) = cli("verify", where, "--json", status=1)["problems"]
        assert problem["path"].endswith(f"{file.parts[-3]}/checkpoint_000001")
        assert "has changed" in problem["problem"]
    journal = Path(finished.path, "runs/0001/journal/00000001.jsonl")
    journal.write_bytes(journal.read_bytes().replace(b'"opened"', b'"opined"'))
    assert "00000001.jsonl, line 2" in cli("verify", finished, status=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "3"], "no trial '3'"),
        (["logs", "nobody"], "no trial 'nobody'"),
        (["logs", "0", "--file", "other.log"], "has no other.log"),
        (["best", "--metric", "los"], "Did you mean 'loss'?"),
        (["best", "--metric", "odd"], "Pass --mode"),
        (["best", "--metric", "odd", "--mode", "min"], "NaN"),
        (["report", "--metric", "odd"], "Pass --mode"),
        (["status", "--run", "2"], "has no run 2"),
        (["status", "--storage-option", "region"], "KEY=VALUE"),
        (["status", "--storage-option", "region=x"], "is for buckets"),
        (["export", "-o", "table.xls"], "--format"),
        (["export", "--format", "parquet"], "--output"),
        (["clean"], "--num-to-keep"),
        (["clean", "--num-to-keep", "0"], "at least 1"),
    ],
)
def test_bad_input_gets_one_line(cli, finished, arguments, words):
    assert words in cli(arguments[0], finished, *arguments[1:], status=2)


@pytest.mark.parametrize("verb", ["ls", "status", "best", "export", "verify", "clean", "report"])
def test_no_experiment_and_a_newer_format_get_one_line(cli, finished, tmp_path, verb):
    assert "steadytune experiment" in cli(verb, tmp_path / "nothing", status=2)
    assert not (tmp_path / "nothing").exists()
    Path(finished.path, "runs/0001/journal/00000001.jsonl").write_bytes(seal(Header(FORMAT + 1)))
    assert "Upgrade steadytune" in cli(verb, finished, status=2)


def test_a_dead_drivers_trials_are_interrupted(cli, tmp_path):
    with live_driver(tmp_path) as driver:
        driver.kill()
        os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)  # a zombie still has its pid
        run = cli("status", tmp_path / "exp", "--watch", "--json")
    assert (run["state"], run["counts"]) == ("dead", {"TERMINATED": 2, "INTERRUPTED": 1})
    before = cli("status", tmp_path / "exp", "--json")
    assert "RUNNING" not in cli("status", tmp_path / "exp")
    assert "Deleted 5 " in cli("clean", tmp_path / "exp", "--num-to-keep", 1, "--yes")
    assert cli("status", tmp_path / "exp", "--json") | {"detail": ""} == before | {"detail": ""}


def test_a_reused_pid_is_not_the_driver():
    this = r.Process(socket.gethostname(), os.getpid())
    assert process_lives(this, time.time()) is True
    assert process_lives(this, time.time() - 86400) is False


@pytest.mark.parametrize(("age", "phase"), [(70, Phase.MAY_BE_RUNNING), (200, Phase.MAY_BE_DEAD)])
def test_a_driver_on_another_host_is_judged_by_its_silence(age, phase):
    opened = r.Opened("", r.Process(f"not-{socket.gethostname()}", os.getpid()), "", "", 0)
    assert phase_of(RunState(opened, time=time.time() - age), 0) is phase


def test_watch_and_follow_end_with_the_run(tmp_path):
    path = tmp_path / "exp"
    quick = ("--interval", 0.05)
    with (
        live_driver(tmp_path),
        start_command("status", path, "--watch", "--json", *quick) as watch,
        start_command("logs", path, 2, "--follow", *quick) as follow,
    ):
        try:
            assert strict_json(watch.stdout.readline())["state"] == "running"
            assert follow.stdout.readline().startswith("step 1")
        finally:
            (tmp_path / "gate").touch()
        assert strict_json(watch.stdout.readlines()[-1])["state"] == "finished"
        assert [line[:6] for line in follow.stdout] == ["step 2", "step 3"]
        assert (watch.wait(), follow.wait()) == (0, 0)


def test_watch_redraws_a_terminal_until_ctrl_c(live):
    screen, terminal = pty.openpty()
    with start_command("status", live.path, "-w", "--interval", 0.05, stdout=terminal) as watch:
        os.close(terminal)
        seen = b""
        while seen.count(b"\x1b[2J") < 2:
            seen += os.read(screen, 4096)
        watch.send_signal(signal.SIGINT)
        assert (watch.stderr.read(), watch.wait()) == ("", 130)
    os.close(screen)
    assert b"RUNNING" in seen


def test_a_broken_pipe_is_quiet(finished):
    reading, writing = os.pipe()
    os.close(reading)
    with start_command("export", finished.path, stdout=writing) as command:
        os.close(writing)
        assert (command.stderr.read(), command.wait()) == ("", 141)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "steadytune", "--help"]
    done = subprocess.run(command, env=os.environ | ENV, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "verify" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "pandas", "msgspec", "starlette", "steadytune.storage"}


@pytest.mark.parametrize("verb", [command.name for command in app.registered_commands])
def test_each_verb_has_a_module_and_a_function_of_its_name(verb):
    if verb in ("stop", "pause", "resume", "retry", "add", "set"):
        verb = "steer"
    module = importlib.import_module(f"steadytune.cli.{verb}")
    assert callable(getattr(module, verb))
