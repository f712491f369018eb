"""Commands lose no work, and leave no process, when their driver is killed or signalled."""

import contextlib
import shutil
import signal

import psutil
import pytest
from command_programs import numbers_in, write_program
from interruption.jobs import Job
from support import history, wait_for

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not shutil.which("setsid"), reason="no setsid"),
]


def start_held(job, kind, step=3):
    """Start a command of four steps, and return the driver once it waits inside this one."""
    job.write(f"tune.Command({write_program(kind, job.side)!r})", steps=4)
    (job.side / f"hold-{step}").touch()
    driver = job.start()
    wait_for(lambda: step in numbers_in(job.side / "started") or driver.poll() is not None)
    assert driver.poll() is None, job.output
    return driver


def check_resume(job, step=3):
    """Only the step that was under way is begun again."""
    (job.side / f"hold-{step}").unlink()
    job.run()
    result = job.results()[0]
    assert result.status == "TERMINATED", result.error
    assert history(result) == history(result, "step") == [1, 2, 3, 4]
    assert numbers_in(job.side / "started") == sorted([1, 2, 3, 4, step])


@pytest.mark.parametrize("kind", ["argparse", "hydra", "shell"])
def test_a_command_goes_on_from_its_checkpoint_after_a_kill_of_the_driver(job, kind):
    if kind == "hydra":
        pytest.importorskip("hydra")
    job.kill(start_held(job, kind))
    check_resume(job)


def test_a_command_goes_on_from_a_bucket_on_a_machine_that_has_none_of_its_files(tmp_path, bucket):
    job = Job(tmp_path, bucket.uri)
    try:
        driver = start_held(job, "shell")
        wait_for(lambda: is_stored(job, step=2), "the second checkpoint's upload")
        job.kill(driver)
        (tmp_path / "elsewhere").mkdir()
        job.env["TMPDIR"] = str(tmp_path / "elsewhere")
        check_resume(job)
    finally:
        job.close()


def is_stored(job, step):
    result = job.results()[0]
    return any(metrics["step"] == step for _, metrics in result.best_checkpoints)


def test_ctrl_c_ends_a_command_that_has_never_reported(job):
    driver = start_held(job, "shell", step=1)
    driver.send_signal(signal.SIGINT)
    job.ends(driver, -signal.SIGINT)
    check_resume(job, step=1)


@pytest.mark.parametrize("trap", ["", "trap 'exit 0' TERM"], ids=["dies", "exits with 0"])
def test_sigterm_to_the_whole_job_interrupts_a_command(job, trap):
    script = (
        f"[ -e began ] && exec steadytune send done=true\n{trap}\nsleep 600 & touch began; wait"
    )
    job.write(f"tune.Command({['sh', '-c', script]!r})")
    driver = job.start()
    wait_for((job.side / "began").exists)
    for process in job.processes():  # oldest first, as a batch system goes through its job
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    job.ends(driver, 143)
    result = job.results()[0]
    assert result.status != "TERMINATED" and not result.error
    job.run()
    assert history(job.results()[0]) == [1]
