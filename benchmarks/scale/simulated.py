"""How many reports a second the driver handles when no worker keeps it waiting."""

import tempfile
import time

from searches import Search, in_fresh_process, spread

from steadytune.backends.base import Backend
from steadytune.backends.local.machine import LocalPool
from steadytune.experiment.records import Process
from steadytune.worker import messages

SIMULATED_WORKERS = 2000
REPORTS = 100  # of each worker


class SimulatedWorkers(Backend):
    """Workers that are only objects in the driver's process, and report again once answered."""

    def __init__(self, reports):
        self._reports = reports
        self._outbox = []
        self._steps = {}  # how far each running trial has come
        self.most_at_once = 0

    def _open(self, setup, request):
        self.pool = LocalPool({"CPU": SIMULATED_WORKERS}, list)  # `list` finds no GPUs
        return self

    def start(self, start, grant):
        self._steps[start.trial] = 0
        self.most_at_once = max(self.most_at_once, len(self._steps))
        self._send(start.trial, start.attempt, messages.Began(Process("simulated", 1)))
        self.answer(start.trial, start.attempt, messages.Answer.CONTINUE)

    def answer(self, trial, attempt, answer):
        self._steps[trial] += 1
        step = self._steps[trial]
        if step <= self._reports:
            report = messages.Report(
                {"loss": 1 / step}, iteration=step, took=0.001, total=step / 1000
            )
            self._send(trial, attempt, report)
        else:
            self._send(trial, attempt, messages.Returned())
            self._send(trial, attempt, messages.Gone())
            del self._steps[trial]

    def _send(self, trial, attempt, message):
        self._outbox.append(messages.AttemptMessage(trial, attempt, message))

    def wait(self, timeout):
        sent = self._outbox
        self._outbox = []
        # Even a sleep of no time lets the driver's other threads run, as a real wait would.
        time.sleep(0 if sent else min(timeout, 0.001))
        return sent

    def attach(self, *_, **__):
        """These workers need not know where the run is."""

    def wake(self):
        """No wait is long enough to need it."""

    def close(self, *_, **__):
        """There is no process to end."""


def seconds_to_fit(folder, reports):
    workers = SimulatedWorkers(reports)
    seconds = Search("ASHA", SIMULATED_WORKERS, reports).fit(folder, backend=workers)
    assert workers.most_at_once == SIMULATED_WORKERS
    return seconds


def measure(share, repeats):
    reports = max(1, int(REPORTS * share))
    rates = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            seconds = in_fresh_process(seconds_to_fit, folder, reports).seconds
        rates.append(SIMULATED_WORKERS * reports / seconds)
    print(f"{SIMULATED_WORKERS:,} simulated workers: {spread(rates, ',.0f')} reports a second")
