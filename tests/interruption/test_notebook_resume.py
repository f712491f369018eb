import contextlib
import os

from interruption.jobs import check_history
from jupyter_client import KernelManager
from support import history, wait_for

DEFINE = """
import steadytune as tune
from interruption.workloads import report_with, state_of, take_step

def train(config):
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    for step in range(state["step"] + 1, 6):
        metrics = take_step(config, step, state["digest"])
        state = {"step": step, "digest": metrics["digest"]}
        report_with(state, metrics | {"code": "VERSION"})
"""
FIT = """
run = tune.RunConfig(name="exp", storage_path=".", resume=True)
tune.Tuner(train, param_space={"side": SIDE, "x": 0}, run_config=run).fit()
"""


@contextlib.contextmanager
def kernel(job):
    manager = KernelManager(connection_file=str(job.side / "kernel.json"))
    manager.start_kernel(cwd=job.side, env=os.environ | job.env)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(90)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook_is_interrupted_edited_and_resumed(job):
    def run(code):
        reply = client.execute(code, reply=True, timeout=60)["content"]
        assert reply["status"] == "ok", reply

    def is_stopping():
        return "Stopping" in client.get_iopub_msg(timeout=60)["content"].get("text", "")

    fit = FIT.replace("SIDE", repr(str(job.side)))
    with kernel(job) as (manager, client):
        run(DEFINE.replace("VERSION", "old"))
        idle = job.processes()
        job.hold(3)
        client.execute(fit, stop_on_error=False)
        job.reach(3)
        manager.interrupt_kernel()
        wait_for(is_stopping)
        job.release(3)
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        assert job.processes() == idle
        assert check_history(job.results()[0]) == 3
        run(DEFINE.replace("VERSION", "new"))
        run(fit)
        assert job.processes() == idle
    assert history(job.results()[0], "code") == ["old"] * 3 + ["new"] * 2
    job.check_finished(5)
