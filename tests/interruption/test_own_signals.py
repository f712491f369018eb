"""A signal that a trial sends to itself and handles is no interruption."""

import _thread
import signal
import threading

import pytest
from support import wait_for

SENDERS = {
    "interrupt_main": lambda: _thread.interrupt_main(),
    "pthread_kill": lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT),
}


@pytest.mark.parametrize("sender", SENDERS)
def test_a_trial_that_a_watchdog_thread_of_its_own_cuts_short_is_complete(fit, sender):
    def train(config):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Thread(target=SENDERS[sender]).start()
            wait_for(lambda: False)
        except KeyboardInterrupt:
            return {"timed_out": True}

    (result,) = fit(train)
    assert (result.status, result.metrics["timed_out"]) == ("TERMINATED", True)
