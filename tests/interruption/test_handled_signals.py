"""Trials that handle signals themselves, and signals that only some of a job's processes get."""

import os
import signal
import subprocess
import sys

import pytest
from interruption.jobs import check_history
from support import history, wait_for

import steadytune as tune
from steadytune.worker.faults import interruptions

PRELUDE = """
import asyncio, subprocess

def listen(config, handler):
    signal.signal(signal.Signals[config["signal"]], handler)
    Path(config["side"], "pid").write_text(str(os.getpid()))

def fail(*_):
    raise RuntimeError("preempted")

def leaving_by(handler):
    def leaves(config):
        listen(config, handler)
        return train(config)
    return leaves

def winds_up(config):
    # It saves at the first step, and then only when it is told to stop.
    told = []
    listen(config, lambda *_: (told.append(1), note(config["side"], "told", 0, 0)))
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    for step in range(state["step"] + 1, config["steps"] + 1):
        metrics = take_step(config, step, state["digest"])
        state = {"step": step, "digest": metrics["digest"]}
        if step == 1 or (told and step == 4):
            report_with(state, metrics)
            if told:
                return {"loss": "cut short"}
        else:
            tune.report(metrics)

def waits_in_asyncio(config):
    async def wait():
        told = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
        Path(config["side"], "pid").write_text(str(os.getpid()))
        note(config["side"], "start", 0, 3)
        await told.wait()
    return train(config) if Path(config["side"], "pid").exists() else asyncio.run(wait())

class Leaves(Stepper):
    def setup(self, config):
        super().setup(config)
        listen(config, lambda *_: sys.exit())

class GivesUp(Stepper):
    is_told = False

    def setup(self, config):
        super().setup(config)
        listen(config, self.tell)

    def tell(self, *_):
        self.is_told = True
        note(self.config["side"], "told", 0, 0)

    def step(self):
        metrics = super().step()
        return metrics | {"done": metrics["done"] or self.is_told}
"""
EXITS = "leaving_by(lambda *_: sys.exit())"
STATUSES = {"SIGTERM": 143, "SIGINT": -signal.SIGINT, "SIGHUP": 129, "SIGUSR1": 0, "SIGUSR2": 140}


def start_held(job, trainable, name="SIGTERM", command=None, **settings):
    """Start a trial of five steps, and return the driver once the third is under way."""
    job.write(trainable, prelude=PRELUDE, steps=5, signal=name, **settings)
    job.hold(3)
    driver = job.start(command)
    job.reach(3)
    return driver


def signal_worker(job, name="SIGTERM"):
    os.kill(int((job.side / "pid").read_text()), signal.Signals[name])


@pytest.mark.parametrize(
    ("trainable", "name"),
    [
        *((EXITS, name) for name in STATUSES),
        ("leaving_by(lambda *_: os._exit(0))", "SIGTERM"),
        ("Leaves", "SIGTERM"),
    ],
)
def test_a_trial_that_exits_on_the_jobs_signal_is_paused(job, trainable, name):
    driver = start_held(job, trainable, name)
    driver.send_signal(signal.Signals[name])
    job.wait_until_stopping()
    signal_worker(job, name)
    job.ends(driver, STATUSES[name])
    assert job.results()[0].status == "PAUSED"
    assert check_history(job.results()[0]) == 2
    if name == "SIGTERM":  # the other signals leave the same state, so one resume serves for all
        job.release(3)
        job.run()
        job.check_finished(5)


@pytest.mark.parametrize(
    "trainable",
    [
        EXITS,
        "leaving_by(lambda *_: os._exit(0))",
        "leaving_by(fail)",
        "leaving_by(signal.SIG_DFL)",
        "waits_in_asyncio",
        "Leaves",
    ],
)
def test_a_trial_that_is_signalled_before_the_driver_starts_again_with_no_retry(job, trainable):
    driver = start_held(job, trainable, tune="reuse_actors=True")
    signal_worker(job)
    wait_for(lambda: job.starts().count(3) == 2, "the second attempt")
    job.release(3)
    job.ends(driver)
    job.check_finished(5)


@pytest.mark.parametrize("is_driver_signalled", [True, False])
def test_a_last_checkpoint_after_a_signal_is_kept_and_the_return_ends_nothing(
    job, is_driver_signalled
):
    driver = start_held(job, "winds_up")
    signal_worker(job)
    wait_for(lambda: ("told", 0, 0) in job.events(), "the handler")
    if is_driver_signalled:
        driver.terminate()
        job.wait_until_stopping()
    job.release(3)
    job.ends(driver, 143 if is_driver_signalled else 0)
    job.run()
    assert job.starts() == [1, 2, 3, 4, 5]
    assert (job.results()[0].status, check_history(job.results()[0])) == ("TERMINATED", 5)


def test_a_class_that_says_done_because_of_a_signal_is_not_complete(job):
    driver = start_held(job, "GivesUp")
    signal_worker(job)
    wait_for(lambda: ("told", 0, 0) in job.events(), "the handler")
    job.release(3)
    job.ends(driver)
    job.check_finished(5)


def test_a_trial_that_knows_of_no_signal_may_finish_while_the_run_stops(job):
    job.write('lambda config: take_step(config, 1, "")')
    job.hold(1)
    driver = job.start()
    job.reach(1)
    job.signal_all(signal.SIGTERM)
    job.wait_until_stopping()
    job.release(1)
    job.ends(driver, 143)
    assert (job.results()[0].status, check_history(job.results()[0])) == ("TERMINATED", 1)


def test_under_nohup_sighup_stops_nothing(job):
    driver = start_held(job, "train", command=["nohup", sys.executable, job.script])
    job.signal_all(signal.SIGHUP)
    job.release(3)
    job.ends(driver)
    assert job.starts() == [1, 2, 3, 4, 5]


def signal_from_outside(number):
    subprocess.run(["sh", "-c", f"kill -{int(number)} {os.getpid()}"])


def test_a_trial_that_every_attempts_signal_ends_fails_in_the_end(fit, tmp_path):
    def train(config):
        with open(tmp_path / "attempts", "a") as attempts:
            attempts.write("x")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal_from_outside(signal.SIGTERM)

    (result,) = fit(train)
    assert (result.status, (tmp_path / "attempts").read_text()) == ("ERROR", "xxx")
    assert "SIGTERM" in result.error.summary


@pytest.mark.parametrize(
    ("send", "number", "steps"),
    [
        (signal_from_outside, signal.SIGUSR1, 4),
        (lambda number: signal.raise_signal(number), signal.SIGTERM, 1),
        (lambda number: os.killpg(0, number), signal.SIGTERM, 1),
    ],
)
def test_a_signal_that_is_no_order_to_stop_leaves_the_ending_alone(fit, send, number, steps):
    def train(config):
        got = []
        signal.signal(number, lambda *_: got.append(1))
        send(number)
        for _ in range(steps):
            tune.report({"got": len(got)})
        return {"got": len(got)}

    (result,) = fit(train)
    assert (result.status, history(result, "got")) == ("TERMINATED", [1] * (steps + 1))


def test_a_handler_that_reports_waits_for_the_report_that_it_interrupts(fit):
    class Signalling(dict):
        def items(self):
            signal_from_outside(signal.SIGUSR1)
            return super().items()

    def train(config):
        signal.signal(signal.SIGUSR1, lambda *_: tune.report({"by": "handler"}))
        tune.report(Signalling(by="loop"))
        tune.report({"by": "loop", "done": True})

    (result,) = fit(train, stall_timeout_s=30)
    assert history(result, "by") == ["loop", "handler", "loop"]


def test_a_trial_whose_child_is_signalled_before_it_uses_no_retry(fit, tmp_path):
    def train(config):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            interruptions.SIGNAL_LAG_S = 0.1  # the wait for a signal to the driver, which gets none
            subprocess.Popen(["sh", "-c", f"sleep 0.3; kill {os.getpid()}"])
            subprocess.run(["sh", "-c", "kill $$"], check=True)
        return {"loss": 1}

    (result,) = fit(train)
    assert (result.status, result.error) == ("TERMINATED", None)


def test_a_trial_gets_back_the_handlers_that_it_sets(fit):
    def train(config):
        signal.signal(signal.SIGTERM, print)
        seen = signal.getsignal(signal.SIGTERM), signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return {"same": seen == (print, print), "now": signal.getsignal(signal.SIGTERM).name}

    (result,) = fit(train)
    assert (result.metrics["same"], result.metrics["now"]) == (True, "SIG_IGN")
