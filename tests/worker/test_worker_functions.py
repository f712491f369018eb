import ctypes
import errno
import json
import linecache
import math
import os
import resource
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from support import history, report_with, run_script, state_of

import steadytune as tune


def each(*values):
    return {"case": tune.grid_search(list(values))}


def test_results_get_the_auto_filled_keys(fit):
    def train(config):
        tune.report({"loss": 3, "timesteps_this_iter": 5})
        forged = {"trial_id": "x", "pid": -1, "config": 0, "timestamp": 1}
        tune.report({"me": os.getpid(), "timesteps_this_iter": 7, "time_this_iter_s": 50} | forged)

    (result,) = fit(train, {"x": 1})
    last = result.metrics
    assert history(result) == [1, 2]
    assert (last["pid"], last["hostname"]) == (last["me"], socket.gethostname())
    assert (last["config"], last["done"], last["checkpoint_dir_name"]) == ({"x": 1}, True, None)
    assert (last["timesteps_total"], last["iterations_since_restore"]) == (12, 2)
    assert last["time_total_s"] == last["time_since_restore"] >= last["time_this_iter_s"] == 50
    assert last["trial_id"] in result.path
    assert last["timestamp"] > 1e9
    assert {"date", "node_ip", "experiment_tag"} <= last.keys()


def test_what_a_function_returns_is_its_last_result(fit):
    outputs = [{"loss": 2}, 1.5, 0, np.float32(0.25), None, "text"]
    mapping, number, zero, scalar, nothing, text = fit(
        lambda c: outputs[c["case"]], each(*range(6))
    )
    assert mapping.metrics["loss"] == 2
    assert [result.metrics["_metric"] for result in (number, zero, scalar)] == [1.5, 0, 0.25]
    assert (nothing.status, history(nothing)) == ("TERMINATED", [])
    assert isinstance(text.error, ValueError)
    assert "a dict of metrics or a number, not str" in text.error.summary


def test_a_generator_with_parameters_reports_each_yield_and_its_return(fit):
    def train(config, first, second):
        yield {"_metric": first}
        yield second
        return 0

    (result,) = fit(tune.with_parameters(tune.with_parameters(train, first=4), second=5))
    assert history(result, "_metric") == [4, 5, 0]


def test_trials_do_not_see_each_others_changes_to_a_parameter(fit):
    def train(config, data):
        data += 1
        return float(data.sum())

    data = np.asfortranarray(np.zeros((3, 4)))
    results = fit(tune.with_parameters(train, data=data), num_samples=3)
    assert [result.metrics["_metric"] for result in results] == [12, 12, 12]
    assert not data.any()


def test_a_retry_gets_the_last_checkpoint(fit):
    def train(config):
        start = state_of(tune.get_checkpoint(), 0)
        for step in range(start + 1, 5):
            report_with(step, {"start": start})
            assert state_of(tune.get_checkpoint()) == step
            if step == 2:
                raise RuntimeError("once")

    (result,) = fit(train, max_failures=1)
    assert (history(result), history(result, "start")) == ([1, 2, 3, 4], [0, 0, 2, 2])
    assert (result.error, result.metrics["iterations_since_restore"]) == (None, 2)


def test_the_context_describes_the_trial(fit):
    def train(config):
        context = tune.get_context()
        return {
            "names": [context.get_trial_id(), context.get_trial_name()],
            "experiment": context.get_experiment_name(),
            "folders": [context.get_trial_dir(), os.getcwd(), os.environ["TUNE_ORIG_WORKING_DIR"]],
            "resources": context.get_trial_resources().required_resources,
        }

    (result,) = fit(tune.with_resources(train, {"cpu": 2}), trial_name_creator=lambda _: "mine")
    assert result.metrics["names"] == [result.metrics["trial_id"], "mine"]
    assert (result.metrics["experiment"], result.metrics["resources"]) == ("exp", {"CPU": 2})
    assert result.metrics["folders"] == [result.path, f"{result.path}/files", os.getcwd()]


def test_outside_a_trial_the_calls_warn_and_do_nothing():
    with pytest.warns(UserWarning, match="report does nothing outside a trial"):
        tune.report({"loss": 1})
    with pytest.warns(UserWarning, match="get_checkpoint does nothing outside a trial"):
        assert tune.get_checkpoint() is None
    assert tune.get_context().get_trial_id() is None


def test_a_stop_runs_finally_blocks(fit):
    def loop():
        try:
            while True:
                yield {"loss": 1}
        finally:
            Path("unwound").touch()

    def reporting():
        try:
            while True:
                tune.report({"loss": 1})
        finally:
            Path("unwound").touch()

    def train(config):
        return loop() if config["case"] else reporting()

    for result in fit(train, each(0, 1), stop={"training_iteration": 2}):
        assert (history(result), result.error) == ([1, 2], None)
        assert Path(result.path, "files/unwound").exists()


def test_a_trainable_that_swallows_its_stop_still_ends(fit):
    def train(config):
        while True:
            try:
                tune.report({"loss": 1})
            except SystemExit:
                continue

    (result,) = fit(train, stop={"training_iteration": 2})
    assert (result.status, history(result)) == ("TERMINATED", [1, 2])
    assert "keeps catching the SystemExit" in Path(result.path, "output.log").read_text()


def test_exits_and_crashes_are_named_and_keep_the_results_before(fit):
    def train(config):
        tune.report({"loss": 1})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        end, argument = config["case"]
        {"exit": sys.exit, "_exit": os._exit, "read": ctypes.string_at}[end](argument)

    results = fit(train, each(("exit", 0), ("exit", 3), ("_exit", 0), ("_exit", 7), ("read", 1)))
    assert [history(result) for result in results] == [[1]] * 5
    assert [result.error and result.error.summary for result in results] == [
        None,
        "SystemExit: 3",
        "The trial's process exited with status 0.",
        "The trial's process exited with status 7.",
        "The trial's process was killed by SIGSEGV.",
    ]


def test_a_forked_child_that_exits_does_not_end_the_trial(fit):
    def train(config):
        for status in (0, 5):
            if (pid := os.fork()) == 0:
                sys.exit(status)
            tune.report({"status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])})

    (result,) = fit(train)
    assert (history(result, "status"), result.error) == ([0, 5], None)


def test_a_report_may_hold_16_mb_and_nest_32_deep_and_no_more(fit):
    def train(config):
        kind, size = config["case"]
        metrics = {"x": "a" * size if kind == "bytes" else 1}
        for _ in range(size - 1 if kind == "depth" else 0):
            metrics = {"x": metrics}
        tune.report(metrics)

    cases = each(("bytes", 2**24 - 100), ("depth", 32), ("bytes", 2**24 + 1), ("depth", 33))
    large, deep, too_large, too_deep = fit(train, cases)
    assert len(large.metrics["x"]) == 2**24 - 100
    assert json.dumps(deep.metrics["x"]) == '{"x": ' * 31 + "1" + "}" * 31
    for result, limit in ((too_large, "16 MB"), (too_deep, "32 deep")):
        assert limit in result.error.summary
        assert "checkpoint" in result.error.summary


def test_a_traceback_has_the_users_frames_and_none_of_ours(fit):
    def train(config):
        try:
            tune.report("text")
        except ValueError as error:
            raise KeyError("mine") from error

    (result,) = fit(train)
    assert isinstance(result.error, KeyError)
    saved = (Path(result.path, name).read_text() for name in ("error.txt", "output.log"))
    for text in (result.error.traceback, *saved):
        assert 'raise KeyError("mine") from error' in text
        assert 'tune.report("text")' in text
        assert os.path.dirname(tune.__file__) not in text


@pytest.mark.parametrize(
    ("log_to_file", "files"),
    [
        (False, {"output.log": "out\nerr\nchild\n"}),
        (True, {"stdout": "out\nchild\n", "stderr": "err\n"}),
        ("all.txt", {"all.txt": "out\nerr\nchild\n"}),
        (("o.txt", "e.txt"), {"o.txt": "out\nchild\n", "e.txt": "err\n"}),
    ],
)
def test_output_goes_to_the_trials_folder(fit, capfd, log_to_file, files):
    def train(config):
        print("out")
        print("err", file=sys.stderr)
        os.system("echo child")

    (result,) = fit(train, log_to_file=log_to_file)
    assert {name: Path(result.path, name).read_text() for name in files} == files
    assert capfd.readouterr() == ("", "")


def test_numpy_scalars_arrive_as_python_numbers(fit):
    def train(config):
        scalars = {"f": np.float32(0.5), "i": np.int64(3), "b": np.True_, "z": np.array(2.0)}
        tune.report({"nested": {"scalars": scalars}, "array": np.eye(2), "nan": np.float32("nan")})

    (result,) = fit(train)
    for metrics in (result.metrics, tune.load(Path(result.path).parent)[0].metrics):
        typed = [(type(value), value) for value in metrics["nested"]["scalars"].values()]
        assert typed == [(float, 0.5), (int, 3), (bool, True), (float, 2.0)]
        assert metrics["array"].tolist() == [[1, 0], [0, 1]]
        assert type(metrics["nan"]) is float
        assert math.isnan(metrics["nan"])


@pytest.mark.heavy
def test_tensors_arrive_without_torch_in_the_driver(tmp_path):
    script = """
        import sys
        import steadytune as tune

        def train(config):
            import torch
            loss = torch.ones((), requires_grad=True) / 2
            half = torch.tensor(2, dtype=torch.bfloat16)
            tune.report({"loss": loss, "in": [half, torch.tensor(3)], "row": torch.arange(2)})

        run = tune.RunConfig(storage_path="results", verbose=0)
        got = tune.Tuner(train, run_config=run).fit()[0].metrics
        print([got["loss"], got["in"], got["row"].tolist()], "torch" in sys.modules)
    """
    assert run_script(tmp_path, script) == "[0.5, [2.0, 3], [0, 1]] False\n"


def test_a_path_relative_to_the_launch_directory_is_explained(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/train.csv").write_text("7")

    def train(config):
        reader, name = config["case"]
        return float(np.loadtxt(name) if reader == "numpy" else Path(name).read_text())

    cases = each(("open", "data/train.csv"), ("numpy", "data/train.csv"), ("open", "nowhere.csv"))
    *left_behind, missing = fit(train, cases)
    for result in left_behind:
        assert "Trials run in their own folder" in result.error.summary
        assert "chdir_to_trial_dir=False" in result.error.summary
    assert "chdir_to_trial_dir" not in str(missing.error)
    (result,) = fit(train, {"case": ("open", "data/train.csv")}, chdir_to_trial_dir=False)
    assert result.metrics["_metric"] == 7


def test_a_traceback_shows_the_lines_of_a_notebooks_cell(fit, monkeypatch):
    lines = ["def train(config):\n", "    return 1 / len(config)\n"]
    cell = {}
    monkeypatch.setitem(linecache.cache, "/no/file/cell-3.py", (0, None, lines, "cell-3"))
    exec(compile("".join(lines), "/no/file/cell-3.py", "exec"), cell)
    (result,) = fit(cell["train"])
    assert 'cell-3.py", line 2, in train\n    return 1 / len(config)' in result.error.traceback


def write_to_a_full_device(config):
    with open("/dev/full", "wb", buffering=0) as file:
        file.write(b"x")


def run_out_of(*arguments):
    def train(config):
        raise OSError(errno.ENOSPC, "No space left on device", *arguments)

    return train


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /dev/shm")
@pytest.mark.parametrize("fail", [write_to_a_full_device, run_out_of("/dev/shm/x"), run_out_of()])
def test_no_space_on_another_file_system_fails_only_its_trial(fit, fail):
    failed, other = fit(lambda c: c["case"] or fail(c), each(0, 1), max_concurrent_trials=1)
    assert (failed.status, other.status) == ("ERROR", "TERMINATED")
    assert "No space left" in failed.error.summary


def test_no_space_in_the_trials_folder_stops_the_run(fit):
    with pytest.raises(tune.StorageError, match="found the disk full"):
        fit(run_out_of("model.bin"))
