"""`control`: changing the course of a run from any process that can write to its experiment.

A request goes into the run's mailbox. The driver answers in the journal, where the sender waits
for it. So the driver stays the journal's only writer.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from steadytune.errors import check_number
from steadytune.experiment import requests
from steadytune.experiment.values import decode, describe
from steadytune.results.live import LiveRun, Phase
from steadytune.results.lookup import find_trial
from steadytune.storage.mailbox import Mailbox, new_id
from steadytune.storage.run import Run, find_run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.locations import open_store
from steadytune.worker.command.literals import literal

__all__ = ["Answer", "Control", "control", "parse_assignments"]

_FOLDER_POLL_S = 0.05
_BUCKET_POLL_S = 0.5


@dataclass(frozen=True)
class Answer:
    """What came of a request. One that is "waiting" stays in the mailbox until a driver takes it.

    `trial` is the id of the trial that it concerned, or that `add` made.
    """

    state: Literal["applied", "refused", "waiting"]
    text: str
    trial: str | None = None


class Control:
    """Sends requests to one run. Make it with `control`. Any thread may use it.

    Each method waits for its `Answer`. A trial is given by its id, name, folder or index, or as a
    `Result` or a `Trial`.
    """

    def __init__(self, run: Run, timeout_s: float) -> None:
        check_number("timeout_s", timeout_s, least=0)
        self._mailbox = Mailbox(run)
        self._live_run = LiveRun(run)
        self._reading = threading.Lock()
        self._timeout_s = timeout_s
        self._poll_s = _FOLDER_POLL_S if isinstance(run.store, Disk) else _BUCKET_POLL_S

    def stop(self, trial: Any = None) -> Answer:
        """End a trial for good. Without one, end the run in order, so that it can be resumed."""
        if trial is not None:
            return self._ask(lambda: requests.Stop(self._id_of(trial)))
        return self._ask(self._stop_of_run)

    def pause(self, trial: Any) -> Answer:
        """Pause a trial at its next checkpoint, until `resume`."""
        return self._ask(lambda: requests.Pause(self._id_of(trial)))

    def resume(self, trial: Any) -> Answer:
        """Let a trial go on that `pause` has paused."""
        return self._ask(lambda: requests.Resume(self._id_of(trial)))

    def retry(self, trial: Any) -> Answer:
        """Start a failed trial again, from its last checkpoint."""
        return self._ask(lambda: requests.Retry(self._id_of(trial)))

    def add(self, config: Mapping[str, Any]) -> Answer:
        """Queue a trial with these values, beyond `num_samples`. The rest is drawn at random."""
        if not isinstance(config, Mapping):
            raise TypeError(f"add takes a dict of values, not {describe(config)}.")
        return self._ask(lambda: requests.Add(requests.encode_values(config)))

    def set(self, /, **values: Any) -> Answer:
        """Change `num_samples`, `max_concurrent_trials` or `time_budget_s`, as in `TuneConfig`."""
        if hasattr(budget := values.get("time_budget_s"), "total_seconds"):
            values["time_budget_s"] = budget.total_seconds()  # type: ignore[union-attr]
        return self._ask(lambda: requests.Set(decode(requests.encode_values(values))))

    def _id_of(self, trial: Any) -> str:
        return find_trial(self._live_run.state, str(getattr(trial, "trial_id", trial))).id

    def _stop_of_run(self) -> requests.Stop:
        # It would only lie in wait, and end the next resume.
        if closed := self._live_run.state.closed:
            raise ValueError(f"The run has already {'finished' if closed.complete else 'stopped'}.")
        return requests.Stop()

    def _ask(self, make_request: Callable[[], requests.Request]) -> Answer:
        """Send a request, unless making it raises `ValueError`, and wait for what comes of it."""
        request_id = new_id()
        with self._reading:
            self._live_run.refresh()
            try:
                request = make_request()
                requests.to_bytes(request)
            except ValueError as error:
                return Answer("refused", str(error))
        self._mailbox.send(request_id, request)
        deadline = time.monotonic() + self._timeout_s
        while True:
            with self._reading:
                self._live_run.refresh()
                answer = self._answer_to(request_id, request, time.monotonic() >= deadline)
            if answer:
                return answer
            time.sleep(self._poll_s)

    def _answer_to(
        self, request_id: str, request: requests.Request, is_late: bool
    ) -> Answer | None:
        """The driver's answer, or why there will be none for now. None means: look again."""
        state = self._live_run.state
        phase = self._live_run.phase
        if steered := state.requests.get(request_id):
            verdict: Literal["applied", "refused"] = "applied" if steered.is_applied else "refused"
            return Answer(verdict, steered.text, steered.trial or None)
        if state.closed and request == requests.Stop():
            self._mailbox.remove([request_id])
            return Answer("refused", "The run has ended meanwhile.")
        trial = getattr(request, "trial", "") or None
        if phase.is_over or phase is Phase.MAY_BE_DEAD:
            why = "The run has ended" if state.closed else "The run's driver is dead"
            if phase is Phase.MAY_BE_DEAD:
                why = "The run's driver may be dead"
            text = f"{why}, so the request awaits the next driver. Resume the run to apply it."
            return Answer("waiting", text, trial)
        if is_late:
            text = (
                f"The driver has not answered in {self._timeout_s:g} s. The request awaits it, or "
                "the next driver."
            )
            return Answer("waiting", text, trial)
        return None


def control(
    path: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    *,
    run: int | None = None,
    storage_filesystem: Any = None,
    timeout_s: float = 30.0,
) -> Control:
    """The means to steer the experiment at `<storage_path>/<name>`, by default its newest run.

    `timeout_s` is how long each request waits for a live driver's answer. The other arguments are
    as in `load`.

        answer = steadytune.control("~/steadytune_results/digits").add({"lr": 0.01})
        print(answer.state, answer.text)
    """
    store = open_store(path, storage_options, storage_filesystem)
    return Control(find_run(store, run), timeout_s)


def parse_assignments(words: Iterable[str]) -> dict[str, Any]:
    """`["lr=0.01", "model/act=relu"]` as a dict. Raises `ValueError` for a word that is not so.

    A value is a number, `true`, `false`, `none`, or a list, a dict or a quoted text in JSON.
    Anything else is text.
    """
    values: dict[str, Any] = {}
    for word in words:
        name, sign, text = word.partition("=")
        name = name.strip()
        if not name or not sign:
            raise ValueError(f"{describe(word)} is not NAME=VALUE, as lr=0.01 is.")
        if not text:
            raise ValueError(f'{describe(name)} has no value. For an empty text, write "".')
        if name in values:
            raise ValueError(f"{describe(name)} is given twice.")
        values[name] = _value(name, text)
    return values


def _value(name: str, text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    if not text.startswith(("[", "{", '"')):
        return literal(text)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    raise ValueError(
        f'The value of {describe(name)} begins as JSON does, but is not. Write it as in [1, "a"].'
    )
