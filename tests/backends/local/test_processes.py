"""How local workers start and end, and what they inherit and leave behind."""

import contextlib
import glob
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import history, report_with, run_script, start_script, state_of, wait_for

import steadytune as tune
from steadytune.worker import session as sessions
from steadytune.worker.setup_file import GPU_DEVICES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(params=["fork", "spawn"])
def method(request):
    return request.param


@pytest.fixture
def backend(method):
    return tune.LocalBackend(start_method=method)


def status(pid):
    """A process's state and its parent's pid."""
    with contextlib.suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "X", 0


def alive(pids):
    return [pid for pid in pids if status(pid)[0] not in "XZ"]


def children():
    return {pid for pid in os.listdir("/proc") if pid.isdecimal() and status(pid)[1] == os.getpid()}


@pytest.mark.parametrize(("reuse", "processes"), [(False, 3), (True, 1)])
def test_each_trial_has_a_fresh_process_unless_reused(fit, backend, reuse, processes):
    def train(config):
        print(tune.get_context().get_trial_id())
        return 0

    results = fit(
        train, num_samples=3, max_concurrent_trials=1, reuse_actors=reuse, backend=backend
    )
    assert len({result.metrics["pid"] for result in results} - {os.getpid()}) == processes
    for result in results:
        assert Path(result.path, "output.log").read_text().split() == [result.metrics["trial_id"]]


@pytest.mark.real_preload
def test_fit_leaves_no_descriptor_or_process(fit, backend):
    def train(config):
        return os._exit(1) if config["crash"] else 0

    before = len(os.listdir("/proc/self/fd")), children()
    results = fit(train, {"crash": tune.grid_search([1, 0, 0])}, backend=backend, reuse_actors=True)
    assert results.num_errors == 1
    assert (len(os.listdir("/proc/self/fd")), children()) == before
    assert alive(result.metrics["pid"] for result in results if not result.error) == []


def test_descendants_end_with_their_trial(fit, backend, tmp_path):
    def train(config):
        record = tmp_path / "pids"
        if config["second"]:
            pids = record.read_text().split()
            wait_for(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids), timeout=20)
            return len(pids)
        started = [subprocess.Popen(["sleep", "100"], start_new_session=new) for new in (0, 1)]
        daemon = subprocess.getoutput("setsid sleep 100 >/dev/null 2>&1 & echo $!")
        record.write_text(f"{started[0].pid} {started[1].pid} {daemon}")
        return 0

    space = {"second": tune.grid_search([False, True])}
    results = fit(train, space, backend=backend, max_concurrent_trials=1)
    assert [result.metrics.get("_metric") for result in results] == [0, 3]


def test_descendants_end_with_a_killed_driver(tmp_path, method):
    script = """
        import os, subprocess, sys, time
        import steadytune as tune

        def train(config, record):
            started = [subprocess.Popen(["sleep", "100"], start_new_session=n) for n in (0, 1)]
            with open("pids", "w") as file:
                print(os.getpid(), os.getppid(), *(each.pid for each in started), file=file)
            os.rename("pids", record)
            time.sleep(100)

        tune.Tuner(
            tune.with_parameters(train, record=os.path.abspath("pids")),
            run_config=tune.RunConfig(storage_path="results", verbose=0),
            backend=tune.LocalBackend(start_method=sys.argv[1]),
        ).fit()
    """
    with start_script(tmp_path, script, method) as driver:
        try:
            wait_for((tmp_path / "pids").exists)
            pids = (tmp_path / "pids").read_text().split()
            assert len(alive(pids)) == 4
        finally:
            driver.kill()
    wait_for(lambda: not alive(pids), "the trial's processes to end", timeout=20)


@pytest.mark.real_preload
def test_a_killed_template_costs_one_retry_and_leaves_no_process(fit, backend):
    def train(config):
        if pids := state_of(tune.get_checkpoint()):
            return {"pids": pids}
        started = [subprocess.Popen(["sleep", "100"], start_new_session=new) for new in (0, 1)]
        report_with([os.getpid(), *(each.pid for each in started)], {})
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()

    (result,) = fit(train, backend=backend, max_failures=1)
    assert (history(result), result.error) == ([1, 2], None)
    wait_for(lambda: not alive(result.metrics["pids"]), "the first attempt to end", timeout=10)


@pytest.mark.parametrize("victim", ["worker", "template"])
def test_a_script_that_sigpipe_would_end_outlives_a_killed_process(tmp_path, victim):
    script = """
        import signal, sys
        import psutil
        import steadytune as tune
        from support import wait_for

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as a script does that is piped into `head`

        def kill(process):
            process.kill()
            wait_for(lambda: not process.is_running() or process.status() == "zombie")

        class Killer(tune.Callback):
            # The driver writes to the victim right after the hook, before it can learn of its end.
            victim = sys.argv[1]

            def on_trial_result(self, result, **info):
                worker = psutil.Process(result["pid"])
                self.template = worker.parent()
                if self.victim == "worker":
                    self.victim = None
                    kill(worker)

            def on_trial_start(self, trials, trial, **info):
                if self.victim == "template" and hasattr(self, "template"):
                    self.victim = None
                    kill(self.template)

        killer = Killer()
        retries = tune.FailureConfig(max_failures=1)
        run = tune.RunConfig("exp", ".", verbose=0, callbacks=[killer], failure_config=retries)
        search = tune.TuneConfig(num_samples=3, max_concurrent_trials=1)
        results = tune.Tuner(lambda config: 7, tune_config=search, run_config=run).fit()
        assert killer.victim is None
        assert [result.metrics["_metric"] for result in results] == [7, 7, 7]
    """
    run_script(tmp_path, script, victim)


def test_a_driver_with_a_thousand_open_files_runs_trials(tmp_path):
    script = """
        import os, resource
        import steadytune as tune

        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        run = tune.RunConfig(storage_path="results", verbose=0)
        print(tune.Tuner(lambda config: 7, run_config=run).fit()[0].metrics["_metric"])
    """
    assert run_script(tmp_path, script) == "7\n"


def test_captured_data_is_not_copied_to_disk_per_trial(fit, backend, tmp_path):
    data = np.ones(4_000_000)

    def train(config):
        with open("/proc/self/maps") as maps:
            rows = [line.split() for line in maps]
        # Each row has a range of addresses, and the inode of the file that is mapped there.
        spans = {tuple(int(end, 16) for end in row[0].split("-")): row[4] for row in rows}
        (inode,) = (inode for (low, high), inode in spans.items() if low <= data.ctypes.data < high)
        io = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return {"sum": data.sum(), "inode": int(inode), "written": int(io["wchar"])}

    def written():
        return int(Path("/proc/self/io").read_text().split()[3])

    before = written()
    results = [result.metrics for result in fit(train, num_samples=4, backend=backend)]
    assert written() - before < 1.1 * data.nbytes
    assert [metrics["sum"] for metrics in results] == [data.size] * 4
    assert len({metrics["inode"] for metrics in results} - {0}) == 1  # all map the same file
    assert max(metrics["written"] for metrics in results) < 10**7
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 10**6


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.heavy)])
def test_trials_draw_differently_unless_seeded(tmp_path, method, library):
    (tmp_path / "draws.py").write_text(
        "import random, numpy.random\n"
        + ("import torch\n" if library == "torch" else "torch = None\n")
        + "def seed():\n"
        "    random.seed(1), numpy.random.seed(1), torch and torch.manual_seed(1)\n"
        "def draw():\n"
        "    more = [torch.rand(1).item()] if torch else []\n"
        "    return {'draws': [random.random(), numpy.random.rand(), *more]}\n"
    )
    (tmp_path / "seeded.py").write_text("import draws\ndraws.seed()\n")
    script = """
        import json, sys
        import draws
        import steadytune as tune

        def train(config):
            if config["seed"] == "trainable":
                draws.seed()
            if config["seed"] == "module":
                import seeded
            return draws.draw()

        results = tune.Tuner(
            train,
            param_space={"seed": tune.grid_search([None, None, "trainable", "module"])},
            run_config=tune.RunConfig(storage_path="results", verbose=0),
            backend=tune.LocalBackend(start_method=sys.argv[1]),
        ).fit()
        draws.seed()
        print(json.dumps([draws.draw()["draws"], *(each.metrics["draws"] for each in results)]))
    """
    expected, first, second, *seeded = json.loads(run_script(tmp_path, script, method))
    assert all(one != other for one, other in zip(first, second, strict=True))
    assert seeded == [expected, expected]


def test_a_guardless_script_runs_once_and_its_modules_load_in_each_trial(tmp_path, method):
    (tmp_path / "mine.py").write_text(
        "import os\nPID = os.getpid()\ndef train(config):\n    return {'imported_in': PID}\n"
    )
    script = """
        import sys
        import mine
        import steadytune as tune

        with open(sys.argv[2], "a") as file:
            print("ran", file=file)
        for result in tune.Tuner(
            mine.train,
            tune_config=tune.TuneConfig(num_samples=2),
            run_config=tune.RunConfig(storage_path="results", verbose=0),
            backend=tune.LocalBackend(start_method=sys.argv[1]),
        ).fit():
            print(result.metrics["imported_in"] == result.metrics["pid"])
    """
    assert run_script(tmp_path, script, method, tmp_path / "runs") == "True\nTrue\n"
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_driver_may_be_a_process_that_multiprocessing_spawned(tmp_path):
    script = """
        import multiprocessing
        import steadytune as tune

        def train(config):
            return {"answer": 42}

        def search():
            run_config = tune.RunConfig(storage_path="results", verbose=0)
            print(tune.Tuner(train, run_config=run_config).fit()[0].metrics["answer"])

        if __name__ == "__main__":
            driver = multiprocessing.get_context("spawn").Process(target=search)
            driver.start()
            driver.join()
    """
    assert run_script(tmp_path, script) == "42\n"


@pytest.mark.heavy
@pytest.mark.skipif(
    any(glob.glob(f"{device}*") for device in GPU_DEVICES), reason="nothing is preloaded with a GPU"
)
def test_a_trial_imports_nothing_to_make_its_first_torch_optimizer(tmp_path):
    script = """
        import sys
        import torch
        import steadytune as tune

        def train(config):
            before = set(sys.modules)
            torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
            return {"imported": sorted(set(sys.modules) - before)}

        run_config = tune.RunConfig(storage_path="results", verbose=0)
        print(tune.Tuner(train, run_config=run_config).fit()[0].metrics["imported"])
    """
    assert run_script(tmp_path, script) == "[]\n"


@pytest.mark.heavy
def test_a_trial_can_use_a_data_loader_with_workers(tmp_path, method):
    script = """
        import sys
        import torch
        import steadytune as tune

        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                return torch.tensor(index**2)

        def train(config):
            loader = torch.utils.data.DataLoader(
                Squares(), batch_size=2, num_workers=2, multiprocessing_context=config["context"]
            )
            return sum(batch.sum() for batch in loader)

        for result in tune.Tuner(
            train,
            param_space={"context": tune.grid_search(["fork", "spawn"])},
            run_config=tune.RunConfig(storage_path="results", verbose=0),
            backend=tune.LocalBackend(start_method=sys.argv[1]),
        ).fit():
            print(result.error or result.metrics["_metric"])
    """
    assert run_script(tmp_path, script, method) == "140\n140\n"


class TakingTurns(tune.schedulers.TrialScheduler):
    def on_trial_result(self, *_):
        return self.PAUSE


def test_while_trials_take_turns_a_fresh_process_is_ready_for_the_next(fit):
    def train(config):
        step = state_of(tune.get_checkpoint(), 0) + 1

        def siblings():
            pids = [int(pid) for pid in os.listdir("/proc") if pid.isdecimal()]
            family = [pid for pid in pids if status(pid)[1] == os.getppid()]
            return set(alive(family)) - {os.getpid()}

        [spare] = wait_for(siblings) if step > 1 else [None]
        report_with(step, {"own": os.getpid(), "spare": spare, "done": step == 4})

    [result] = fit(train, scheduler=TakingTurns())
    own, spares = history(result, "own"), history(result, "spare")
    assert len(set(own)) == 4
    assert own[2:] == spares[1:3]
    assert not alive([spares[-1]])


def test_a_worker_that_can_be_reused_goes_before_the_spare(fit):
    def train(config):
        step = state_of(tune.get_checkpoint(), 0) + 1
        if step == 1:
            try:
                report_with(step, {"own": os.getpid()})
            finally:
                os._exit(0)  # so that the next attempt is a resume in a fresh process
        report_with(step, {"own": os.getpid(), "done": step == 4})

    [result] = fit(train, scheduler=TakingTurns(), reuse_actors=True)
    assert len(set(history(result, "own")[1:])) == 1


def test_a_scripts_default_timeout_does_not_make_a_waiting_worker_spin(fit):
    def train(config):
        return {"blocks": os.get_blocking(sessions.current._link.socket.fileno())}

    socket.setdefaulttimeout(60)
    try:
        [result] = fit(train)
    finally:
        socket.setdefaulttimeout(None)
    assert result.metrics["blocks"] is True
