"""Shows a run's trials in the study of `OptunaSearch(storage=...)`. This imports Optuna.

The study follows the journal, and never leads it. Each of its trials names one of ours in a user
attribute. So any driver can compare the two, and write only what is missing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import FrozenTrial, TrialState

from steadytune.errors import TuneError, log
from steadytune.search.optuna.space import Params
from steadytune.search.optuna.storage import GivenStorage
from steadytune.search.optuna.study import frozen, new_study
from steadytune.search.warm_start import Past

ORIGIN = "steadytune:origin"  # a system attribute, with a trial's params as its sampler had them


@dataclass
class Entry:
    """A trial as the study should show it."""

    params: Params
    user: dict[str, Any]
    system: dict[str, Any]
    state: TrialState = TrialState.RUNNING
    values: list[float] | None = None
    steps: dict[int, float] = field(default_factory=dict)  # those that are yet to be written


class Mirror:
    """A study in the user's storage. Nothing is written to it until `begin`.

    A storage that fails later does not stop the run. The next change tries again.
    """

    def __init__(self, given: GivenStorage, name: str, modes: Sequence[str]) -> None:
        self._given = given
        self.entries: dict[str, Entry] = {}  # by trial
        self._behind: dict[str, None] = {}  # the trials that are to be written, in their order
        self._stored: dict[str, FrozenTrial] = {}  # the study's newest trial for each of ours
        self._distributions: dict[str, BaseDistribution] = {}  # those that the study has
        self._clashes: set[str] = set()  # the names of params that the study cannot take
        self._has_begun = False
        self._is_failing = False
        self._has_swept = False
        self._recalled: set[str] = set()  # the trials that earlier drivers have recorded
        try:
            self._study = new_study(name, modes, storage=given.storage)
            directions = [each.name.lower()[:3] for each in self._study.directions]
            self._found = self._read()
        except Exception as error:
            # The error itself is left out of the traceback, as it may show the URL.
            raise TuneError(
                f"OptunaSearch cannot open its storage ({given.explain(error)}). "
                "Mend it, or leave storage out: the run does not depend on it."
            ) from None
        if directions != list(modes):
            raise TuneError(
                f"The study {name!r} in OptunaSearch's storage has the modes {directions}, and "
                f"this search has {list(modes)}. Give another study_name."
            )

    def _read(self) -> list[FrozenTrial]:
        trials = self._study.get_trials(deepcopy=False)
        for trial in trials:
            self._distributions.update(trial.distributions)
            if ORIGIN in trial.system_attrs:
                self._stored[trial.user_attrs["trial_id"]] = trial
        return trials

    def pasts(self, own_trial: str | None) -> Iterator[Past]:
        """The study's complete trials, other than those of the run that has `own_trial`."""
        for trial in self._found:
            if trial.state is not TrialState.COMPLETE:
                continue
            if ORIGIN not in trial.system_attrs:
                yield Past(trial.params, trial.values)
                continue
            trial_id = trial.user_attrs["trial_id"]
            is_own = own_trial is not None and _run_of(trial_id) == _run_of(own_trial)
            newest = self._stored[trial_id]
            has_run_again = newest.number != trial.number and newest.params == trial.params
            if not (is_own or has_run_again):
                origin = trial.system_attrs[ORIGIN]
                yield Past(trial.user_attrs["config"], trial.values, origin=origin)

    def begin(self) -> None:
        """Write all that the study has missed, and from now on each change."""
        self._has_begun = True
        self._found = []
        self._recalled = set(self.entries)
        self._catch_up()

    def show(self, trial_id: str) -> None:
        """Bring the study's trial up to date with its entry, if there is one."""
        if trial_id in self.entries:
            self._behind[trial_id] = None
            self._catch_up()

    def note_step(self, trial_id: str, step: int, value: float) -> None:
        stored = self._stored.get(trial_id)
        is_known = stored is not None and step in stored.intermediate_values
        if trial_id in self.entries and not is_known:
            self.entries[trial_id].steps[step] = value
            self.show(trial_id)

    def set_state(self, trial_id: str, state: TrialState, values: list[float] | None) -> None:
        if entry := self.entries.get(trial_id):
            entry.state = state
            entry.values = values
            self.show(trial_id)

    def _catch_up(self) -> None:
        if not (self._has_begun and self._behind):
            return
        try:
            if self._is_failing:
                self._read()  # A write that raised may have been made all the same.
            self._sweep()
            for trial_id in list(self._behind):
                self._write(trial_id)
                del self._behind[trial_id]
        except Exception as error:
            if not self._is_failing:
                log.warning(
                    "OptunaSearch cannot write to its storage (%s). The run goes on. The study "
                    "catches up when the storage answers again, or at a resume.",
                    self._given.explain(error),
                )
            self._is_failing = True
        else:
            self._is_failing = False

    def _sweep(self) -> None:
        """Fail this run's trials that the journal lacks, as when a bucket missed a flush."""
        if self._has_swept:
            return
        run = _run_of(next(iter(self.entries)))
        for trial_id, stored in self._stored.items():
            is_lost = _run_of(trial_id) == run and trial_id not in self._recalled
            if is_lost and not stored.state.is_finished():
                self._study._storage.set_trial_state_values(stored._trial_id, TrialState.FAIL)
        self._read()
        self._has_swept = True

    def _write(self, trial_id: str) -> None:
        storage = self._study._storage
        entry = self.entries[trial_id]
        stored = self._stored.get(trial_id)
        if stored is not None:
            stored = storage.get_trial(stored._trial_id)
        if stored is not None and not stored.state.is_finished():
            number = stored._trial_id
            for step, value in entry.steps.items():
                storage.set_trial_intermediate_value(number, step, value)
            if entry.state.is_finished():
                for key, value in entry.system.items():
                    if key not in stored.system_attrs:
                        storage.set_trial_system_attr(number, key, value)
                storage.set_trial_state_values(number, entry.state, entry.values)
        elif stored is None or (stored.state, stored.values) != (entry.state, entry.values):
            # Optuna cannot change a finished trial, so one that runs again gets a new one.
            trial = frozen(
                self._fitting(entry.params),
                entry.state,
                values=entry.values,
                user_attrs=entry.user,
                system_attrs=entry.system,
                intermediate_values=entry.steps,
            )
            number = storage.create_new_trial(self._study._study_id, trial)
            self._stored[trial_id] = storage.get_trial(number)
        entry.steps = {}

    def _fitting(self, params: Params) -> Params:
        """The params that the study can take. Optuna allows a name only one kind of range."""
        fitting = {}
        for name, (value, distribution) in params.items():
            known = self._distributions.setdefault(name, distribution)
            try:
                check_distribution_compatibility(known, distribution)
            except ValueError:
                if name not in self._clashes:
                    self._clashes.add(name)
                    log.warning(
                        "The study in OptunaSearch's storage has another kind of range for %r, so "
                        'new trials show it only in their user attribute "config". To show it as '
                        "a param, give another study_name.",
                        name,
                    )
            else:
                fitting[name] = value, distribution
        return fitting


def _run_of(trial_id: str) -> str:
    """What the ids of one run's trials have in common. An id of another form stands for itself."""
    return trial_id.rpartition("_")[0] or trial_id
