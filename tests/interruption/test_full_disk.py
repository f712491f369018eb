import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from interruption.jobs import check_history

import steadytune as tune
from steadytune.errors import StorageError

# Steps 1 to 3 are small. Step 4 is large, in its checkpoint or in its result, and finds no room.
PRELUDE = """
import resource

def grows(config):
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    for step in range(state["step"] + 1, 7):
        metrics = take_step(config, step, state["digest"])
        state = {"step": step, "digest": metrics["digest"]}
        if step != 4:
            report_with(state, metrics)
        elif config["large"] == "journal":
            tune.report(metrics | {"padding": "." * 100_000})
        else:
            Path(source := config["side"], "large").mkdir(exist_ok=True)
            Path(source, "large/state.json").write_text(json.dumps(state) + " " * 100_000)
            if Path(source, "limit").exists():
                limit_files()
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(f"{source}/large"))
        note(config["side"], "returned", config["x"], step)

def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

class Squeeze(tune.Callback):
    def on_trial_result(self, result, **info):
        if result["training_iteration"] == 3 and Path("limit").exists():
            limit_files()
        elif result["training_iteration"] == 3:
            room = os.statvfs("disk")
            Path("disk/filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 70_000))
"""
FIT = """
try:
    tuner.fit()
except Exception as error:
    print(f"RAISED {type(error).__name__}: {error}")
    print("KEPT", [result.metrics["training_iteration"] for result in tuner.get_results()])
    sys.exit(3)
"""


def write(job, large):
    run = "verbose=0, callbacks=[Squeeze()]"
    job.write("grows", prelude=PRELUDE, fit=FIT, run=run, large=large)


def check_stopped_cleanly(job, output, cause):
    error, kept = output.splitlines()
    assert error.startswith("RAISED StorageError: ")
    assert cause in error
    assert "resume=True" in error
    assert kept == "KEPT [3]"
    result = job.results()[0]
    assert (result.error, check_history(result)) == (None, 3)
    assert len(result.best_checkpoints) == 3
    for checkpoint, _ in result.best_checkpoints:
        with checkpoint.as_directory() as folder:
            assert Path(folder, "state.json").exists()


@pytest.mark.parametrize("large", ["checkpoint", "journal"])
def test_a_limit_on_file_size_stops_the_run_and_a_resume_finishes(job, large):
    write(job, large)
    (job.side / "limit").touch()
    job.run(3)
    check_stopped_cleanly(job, job.output, "File too large")
    (job.side / "limit").unlink()
    job.run()
    job.check_finished(6)


@pytest.mark.parametrize("large", ["checkpoint", "journal"])
def test_a_full_disk_stops_the_run_and_a_resume_finishes(job, large):
    disk = job.side / "disk"
    disk.mkdir()
    private = ["unshare", "-Urm", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m small disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], cwd=job.side).returncode:
        pytest.skip("cannot mount a tmpfs in a private namespace")
    job.storage = str(disk)
    write(job, large)
    # The mount ends with the shell, so each state of the experiment is copied out.
    steps = f"""
    {mount} || exit
    "$0" script.py > first.txt 2>&1
    cp -a disk/exp stopped && rm disk/filler && "$0" script.py && cp -a disk/exp finished
    """
    job.ends(job.start([*private, steps, sys.executable]))
    job.path = str(job.side / "stopped")
    check_stopped_cleanly(job, (job.side / "first.txt").read_text(), "No space left")
    job.path = str(job.side / "finished")
    job.check_finished(6)


def test_a_storage_path_that_cannot_be_made_is_explained_with_its_cause(fit, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="storage_path") as caught:
        fit(lambda config: 1, storage_path=tmp_path / "file" / "below")
    assert isinstance(caught.value.__cause__, NotADirectoryError)


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ENOSPC])
@pytest.mark.parametrize("name", ["exp-notes.txt", "ex"])
def test_an_error_about_a_file_elsewhere_is_not_blamed_on_the_store(fit, tmp_path, code, name):
    error = OSError(code, "trouble", str(tmp_path / name))

    class Fails(tune.Callback):
        def setup(self, **info):
            raise error

    with pytest.raises(OSError) as caught:
        fit(lambda config: 1, callbacks=[Fails()])
    assert caught.value is error
