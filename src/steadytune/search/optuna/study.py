"""An Optuna study in memory, as a cache of what the journal holds. This imports Optuna."""

import contextlib
import copy
import importlib.util
import io
import math
import pickle
import random
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy
import optuna
from optuna.samplers import BaseSampler
from optuna.samplers._lazy_random_state import LazyRandomState
from optuna.trial import FrozenTrial, TrialState

from steadytune.search.optuna.space import Params
from steadytune.space.seeds import KeyedRandom

# The packages that samplers need. Some would otherwise be missed only after the start-up trials.
_NEEDS = {"GPSampler": ("torch", "scipy"), "CmaEsSampler": ("cmaes",), "QMCSampler": ("scipy",)}
_TAKE_CONSTRAINTS = (
    optuna.samplers.TPESampler,
    optuna.samplers.NSGAIISampler,
    optuna.samplers.NSGAIIISampler,
    optuna.samplers.RandomSampler,  # which learns nothing anyway
)
# TPE writes this note for other processes, until a trial has all its params. It is not stored.
_TPE_NOTES = "tpe:relative_params"
# For each type of lock, the function that makes one.

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


def _new_lock(is_reentrant: bool) -> Any:
    return threading.RLock() if is_reentrant else threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles each lock as a new, unlocked one."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            return _new_lock, (_LOCKS[type(value)] is threading.RLock,)
        return super().reducer_override(value)


class _HoldsSampler:
    """A base class for what holds a sampler and must be pickled. Genetic samplers hold locks."""

    def __getstate__(self) -> bytes:
        file = io.BytesIO()
        _Pickler(file).dump(vars(self))
        return file.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


class GivenSampler(_HoldsSampler):
    """A checked sampler, in a form that can be pickled with the run's definition."""

    def __init__(self, sampler: BaseSampler) -> None:
        check_sampler(sampler)
        self.sampler = sampler


def copy_of(sampler: BaseSampler) -> BaseSampler:
    """A deep copy. Locks cannot be copied, so `deepcopy` is given new ones in its memo."""
    new_locks = {
        id(value): _LOCKS[type(value)]() for value in _attributes(sampler) if type(value) in _LOCKS
    }
    return copy.deepcopy(sampler, new_locks)


def samplers_in(sampler: BaseSampler) -> Iterator[BaseSampler]:
    """A sampler and all those that it holds, such as the one for its start-up trials."""
    yield sampler
    for value in vars(sampler).values():
        if isinstance(value, BaseSampler):
            yield from samplers_in(value)


def generators(sampler: BaseSampler) -> list[LazyRandomState]:
    """The random generators of Optuna's own kind, in a sampler and those that it holds."""
    return [value for value in _attributes(sampler) if isinstance(value, LazyRandomState)]


def plain_generators(sampler: BaseSampler) -> list[Any]:
    """The generators of Python's and NumPy's kinds, which a user's sampler may hold."""
    kinds = random.Random | numpy.random.RandomState | numpy.random.Generator
    found = (value for value in _attributes(sampler) if isinstance(value, kinds))
    return [value for value in found if not isinstance(value, random.SystemRandom)]


def _attributes(sampler: BaseSampler) -> Iterator[Any]:
    return (value for each in samplers_in(sampler) for value in vars(each).values())


def _reseed(sampler: BaseSampler, key: str) -> None:
    rng = KeyedRandom(key)
    for generator in (*(lazy.rng for lazy in generators(sampler)), *plain_generators(sampler)):
        seed = rng.getrandbits(32)
        if isinstance(generator, numpy.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        else:
            generator.seed(seed)


def _forget_fits(sampler: BaseSampler) -> None:
    """`GPSampler` starts each fit from its last one, which a resume would not have."""
    for each in samplers_in(sampler):
        if isinstance(each, optuna.samplers.GPSampler):
            each._gprs_cache_list = None
            each._constraints_gprs_cache_list = None


def check_sampler(sampler: Any) -> None:
    """Raise unless this is an Optuna sampler whose packages are installed."""
    if not isinstance(sampler, BaseSampler):
        raise TypeError(
            f"sampler must be an Optuna sampler, such as optuna.samplers.TPESampler(), "
            f"not {sampler!r}."
        )
    for kind in (kind for each in samplers_in(sampler) for kind in type(each).__mro__):
        needs = _NEEDS.get(kind.__name__, ()) if kind.__module__.startswith("optuna.") else ()
        if missing := " ".join(name for name in needs if not importlib.util.find_spec(name)):
            raise ImportError(f"{kind.__name__} cannot run yet. Run `pip install {missing}`.")


def default_sampler(is_conditional: bool) -> BaseSampler:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        if optuna.__version__.startswith("4."):
            # These are Optuna 5's defaults. Without the first, Optuna 4 refuses `group`.
            return optuna.samplers.TPESampler(
                multivariate=True, constant_liar=True, group=is_conditional
            )
        return optuna.samplers.TPESampler(group=is_conditional)


def new_study(
    name: str, modes: Sequence[str], sampler: BaseSampler | None = None, storage: Any = None
) -> optuna.Study:
    """An empty study in memory, or the one in `storage`, without Optuna's log line about it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        return optuna.create_study(
            study_name=name,
            storage=storage,
            load_if_exists=True,
            sampler=sampler,
            pruner=optuna.pruners.NopPruner(),
            directions=["minimize" if mode == "min" else "maximize" for mode in modes],
        )
    finally:
        optuna.logging.set_verbosity(verbosity)


def ranked(scores: Sequence[float], modes: Sequence[str]) -> list[float]:
    """The scores with NaN as the worst there is. Optuna would learn nothing from it."""
    values = []
    for score, mode in zip(scores, modes, strict=True):
        worst = math.inf if mode == "min" else -math.inf
        values.append(worst if score != score else score)
    return values


def frozen(params: Params, state: TrialState, **more: Any) -> FrozenTrial:
    """A trial that can be added to a study. `more` goes to Optuna's `create_trial`."""
    return optuna.trial.create_trial(
        state=state,
        params={name: value for name, (value, _) in params.items()},
        distributions={name: distribution for name, (_, distribution) in params.items()},
        **more,
    )


def _id_of(study: optuna.Study, number: int) -> int:
    return study._storage.get_trial_id_from_study_id_trial_number(study._study_id, number)


def _revise(study: optuna.Study, stored: FrozenTrial, values: list[float] | None) -> None:
    """Change a finished trial. Optuna has no call for it, and a new study would cost far more."""
    if values == stored.values:
        return
    storage: Any = study._storage
    revised = copy.copy(stored)
    revised.state = TrialState.COMPLETE if values else TrialState.FAIL
    revised.values = values
    storage._set_trial(stored._trial_id, revised)
    # The storage remembers the best trial, and only ever compares another one with that.
    info = storage._studies[study._study_id]
    rivals = [revised]
    if info.best_trial_id == stored._trial_id:
        info.best_trial_id = None
        rivals = study.get_trials(deepcopy=False)
    for rival in rivals:
        storage._update_cache(rival._trial_id, study._study_id)


class Cache(_HoldsSampler):
    """A study in memory, whose trials are known by their numbers in it.

    The study runs a copy of the sampler, so the one that is given never changes.
    """

    def __init__(self, name: str, modes: Sequence[str], sampler: BaseSampler) -> None:
        self._name = name
        self._modes = modes
        self._sampler = sampler
        self._study = new_study(name, modes, copy_of(sampler))
        self._reopened: set[int] = set()  # finished trials that `study` is yet to make running
        self._shared: dict[str, Any] = {}  # the study's system attributes that notes already hold
        self.size = 0  # how many trials the study has

    @property
    def study(self) -> optuna.Study:
        if self._reopened:  # Optuna cannot change a finished trial, so the study is made anew
            old = self._study
            trials = self._study.get_trials()
            for trial in (trials[number] for number in self._reopened):
                trial.state = TrialState.RUNNING
                trial.values = None
                trial.datetime_complete = None
            self._reopened = set()
            self._study = new_study(self._name, self._modes, copy_of(self._sampler))
            self._study.add_trials(trials)
            self._share(old._storage.get_study_system_attrs(old._study_id))
        return self._study

    @property
    def is_exhausted(self) -> bool:
        """Whether the sampler has called for the end."""
        return self.study._stop_flag

    def _share(self, attrs: dict[str, Any]) -> None:
        """Put back what the sampler had written down about the whole study."""
        self._shared.update(attrs)
        for key, value in attrs.items():
            self._study._storage.set_study_system_attr(self._study._study_id, key, value)

    def add(self, params: Params, state: TrialState, notes: dict[str, Any], **more: Any) -> int:
        """Add a trial that was not asked for here. `notes` are what `notes` gave for it."""
        system = notes.get("system")
        user = notes.get("user")
        self.study.add_trial(frozen(params, state, system_attrs=system, user_attrs=user, **more))
        self._share(notes.get("study", {}))
        self.size += 1
        return self.size - 1

    def ask(self, key: str, fixed: dict[str, Any] | None = None) -> optuna.Trial:
        """A new trial, whose randomness depends on `key` and not on earlier draws."""
        study = self.study
        _reseed(study.sampler, key)
        _forget_fits(study.sampler)
        if fixed:
            study.enqueue_trial(fixed)
        self.size += 1
        return study.ask()

    def trial(self, number: int) -> FrozenTrial:
        """A trial as it is stored. One that was reopened may still be finished."""
        storage = self._study._storage
        study_id = self._study._study_id
        return storage.get_trial(storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def fix(self, trial: optuna.Trial, params: Params) -> None:
        """Give a trial those of these params that it was not asked for."""
        asked = trial.params
        for name, (value, distribution) in params.items():
            if name not in asked:
                inner = distribution.to_internal_repr(value)
                trial.storage.set_trial_param(trial._trial_id, name, inner, distribution)

    def notes(self, trial: optuna.Trial) -> dict[str, Any]:
        """A trial's params, and what the sampler wrote down while it made them."""
        stored = trial.storage.get_trial(trial._trial_id)
        shared = trial.storage.get_study_system_attrs(self._study._study_id)
        changed = {key: value for key, value in shared.items() if self._shared.get(key) != value}
        self._shared.update(changed)
        system = {
            key: value
            for key, value in stored.system_attrs.items()
            if not key.startswith(_TPE_NOTES)
        }
        notes = {"system": system, "user": stored.user_attrs, "study": changed}
        return {"params": stored.params} | {key: value for key, value in notes.items() if value}

    def constrain(self, number: int, violation: float) -> bool:
        """Give a trial its distance from the constraints, if the sampler goes by that."""
        # Optuna 4's samplers look only at what a `constraints_func` of their own has returned.
        if not (
            isinstance(self._sampler, _TAKE_CONSTRAINTS) and hasattr(FrozenTrial, "constraints")
        ):
            return False
        # The storage's own setter refuses a finished trial, which one that was held is.
        stored = self.study._storage.get_trial(_id_of(self.study, number))
        stored.system_attrs["constraints:steadytune"] = min(violation, sys.float_info.max)
        return True

    def tell(self, number: int, scores: Sequence[float]) -> None:
        """End a trial. Without scores it has failed, and Optuna ignores it.

        If the trial was told of before, as one that was paused is, this replaces its scores.
        """
        with self._may_stop() as study:
            stored = study._storage.get_trial(_id_of(study, number))
            if stored.state.is_finished():
                _revise(study, stored, ranked(scores, self._modes) if scores else None)
            elif scores:
                study.tell(number, ranked(scores, self._modes), skip_if_finished=True)
            else:
                study.tell(number, state=TrialState.FAIL, skip_if_finished=True)

    @contextlib.contextmanager
    def _may_stop(self) -> Iterator[optuna.Study]:
        """Lets a sampler call `study.stop()`, which raises outside `study.optimize`."""
        study = self.study
        study._thread_local.in_optimize_loop = True
        try:
            yield study
        finally:
            study._thread_local.in_optimize_loop = False

    def reopen(self, number: int) -> None:
        self._reopened.add(number)
