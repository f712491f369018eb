"""How a run and its driver fare, in words."""

import time

from steadytune.display.text import duration
from steadytune.results.live import LiveRun, Phase


def explain_phase(live_run: LiveRun) -> str:
    """Whether a run goes on, has ended or has lost its driver, with the evidence for that."""
    state = live_run.state
    driver = state.opened.driver
    if state.closed:
        return "finished" if state.closed.complete else f"stopped: {state.closed.reason}"
    age = duration(max(time.time() - state.time, 0))
    who = f"its driver (host {driver.host}, pid {driver.pid})"
    ended = " ended without closing the run, and" if live_run.phase is Phase.DEAD else ""
    return f"{live_run.phase}: {who}{ended} last wrote {age} ago"
