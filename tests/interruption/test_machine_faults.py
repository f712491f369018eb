"""A full disk, or a lack of processes or files, uses up no trial. A trial's own errors do."""

import errno
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading

import pytest

import steadytune as tune

SAVERS = """
import pickle, shutil, sqlite3, subprocess, tempfile

def by_numpy(path):
    import numpy
    numpy.save(path, numpy.zeros(2**18))

def by_torch(path):
    import torch
    torch.save(torch.zeros(2**19), path)

def by_sqlite(path):
    sqlite3.connect(path).execute("create table t as select zeroblob(2000000)")

def by_a_child(path):
    subprocess.run(f"head -c 2000000 /dev/zero > {path}", shell=True, check=True)

def in_a_group(path):
    try:
        Path(path).write_bytes(bytes(2**21))
    except OSError as error:
        group = ExceptionGroup("could not finish", [error])
    else:
        return
    raise group

def saves(config):
    with tempfile.TemporaryDirectory(dir=config["place"]) as folder:
        config["save"](f"{folder}/weights")
    return {"loss": 1}
"""


@pytest.mark.parametrize(
    ("saver", "is_temporary"),
    [
        ("by_numpy", True),
        pytest.param("by_torch", True, marks=pytest.mark.heavy),
        ("by_sqlite", True),
        ("by_a_child", True),
        ("in_a_group", True),
        ("in_a_group", False),
    ],
)
def test_a_full_disk_in_the_trials_own_code_stops_the_run(job, saver, is_temporary):
    if saver == "by_torch":
        pytest.importorskip("torch")
    disk = job.side / "disk"
    disk.mkdir()
    private = ["unshare", "-Urm", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m small disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], cwd=job.side).returncode:
        pytest.skip("cannot mount a tmpfs in a private namespace")
    if is_temporary:
        job.env["TMPDIR"] = str(disk)
    job.write(f"lambda config: saves(config | dict(save={saver}))", prelude=SAVERS, place=str(disk))
    job.ends(job.start([*private, f'{mount} && "$0" script.py', sys.executable]), status=1)
    assert "found the disk full" in job.output
    assert job.results()[0].status == "PAUSED"
    job.run()
    assert job.results()[0].status == "TERMINATED"


def test_a_quota_stops_the_run_though_only_its_words_are_left(fit):
    def train(config):
        raise RuntimeError(f"Error while serializing: {os.strerror(errno.EDQUOT)} (os error 122)")

    with pytest.raises(tune.StorageError, match="found the disk full"):
        fit(train)


def open_too_many():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    return [os.open(os.devnull, os.O_RDONLY) for _ in range(64)]


def start_a_thread_with_no_room():
    threading.stack_size(2**46)
    threading.Thread(target=print).start()


def give_up_as_openmp_does():
    print("libgomp: Thread creation failed: Resource temporarily unavailable", flush=True)
    os._exit(1)


@pytest.mark.parametrize(
    "run_short", [open_too_many, start_a_thread_with_no_room, give_up_as_openmp_does]
)
def test_a_passing_shortage_is_waited_out_and_told_once(fit, tmp_path, caplog, run_short):
    def train(config):
        tried = tmp_path / f"tried-{config['x']}"
        if not tried.exists():
            tried.touch()
            run_short()
        return {"loss": 1}

    results = fit(train, {"x": tune.grid_search([0, 1])})
    assert [(result.status, result.error) for result in results] == [("TERMINATED", None)] * 2
    assert caplog.text.count("out of processes, threads or open files") == 1


@pytest.mark.heavy
def test_a_lasting_shortage_stops_the_run_and_a_resume_finishes(fit, tmp_path):
    with pytest.raises(tune.TuneError, match="Waiting did not help"):
        fit(lambda config: open_too_many())
    assert tune.load(tmp_path / "exp")[0].status == "PAUSED"
    assert fit(lambda config: 1, resume=True)[0].status == "TERMINATED"


FAILS_TWICE = """
import errno, os, subprocess

def failing_twice(real):
    def fork(*arguments):
        with open({log!r}, "a") as log:
            if log.tell() < 2:
                log.write("x")
                raise OSError(errno.{code}, os.strerror(errno.{code}))
        return real(*arguments)
    return fork

{call} = failing_twice({call})
"""


@pytest.mark.parametrize(
    ("call", "code"), [("os.fork", "ENOMEM"), ("subprocess.Popen._execute_child", "EAGAIN")]
)
def test_a_worker_or_template_that_cannot_be_made_fails_no_trial(job, call, code):
    # A limit on processes does not bind root, so the call itself is made to fail.
    site = job.side / "site"
    site.mkdir()
    log = job.side / "failures"
    (site / "sitecustomize.py").write_text(FAILS_TWICE.format(log=str(log), call=call, code=code))
    job.env["PYTHONPATH"] += f"{os.pathsep}{site}"
    job.write(trials=2, steps=2)
    job.run()
    assert log.read_text() == "xx"
    job.check_finished(2, trials=2)


def test_errors_that_only_resemble_the_machines_fail_their_trial(fit):
    def would_block():
        ours, _theirs = socket.socketpair()
        ours.setblocking(False)
        ours.recv(1)

    def write_to_a_device():
        import numpy

        with open("/dev/full", "wb", buffering=0) as file:
            numpy.zeros(2**16).tofile(file)

    def map_too_much():
        import mmap

        mmap.mmap(-1, 2**62)

    errors = [would_block, write_to_a_device, map_too_much, lambda: int("API quota exceeded")]
    results = fit(lambda config: errors[config["x"]](), {"x": tune.grid_search(range(4))})
    assert [result.status for result in results] == ["ERROR"] * 4


@pytest.mark.parametrize(
    "details",
    [
        ["Unable to open file (unable to lock file, errno = 11)"],
        [os.strerror(errno.EAGAIN), "cache.db"],
    ],
    ids=["as HDF5 says it", "as dbm says it"],
)
def test_a_file_that_is_held_elsewhere_is_no_shortage(fit, details):
    def train(config):
        raise OSError(errno.EAGAIN, *details)

    assert fit(train)[0].status == "ERROR"
