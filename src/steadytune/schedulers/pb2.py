"""Population Based Bandits (Parker-Holder et al. 2020). `bandit` has its model."""

import math
import numbers
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Json, decode, describe
from steadytune.schedulers.pbt import PopulationBasedTraining, _Population
from steadytune.schedulers.policy import Policy, PolicyContext
from steadytune.space.domains import Float
from steadytune.space.mappings import plain_space

# The model takes only the newest of each, so a decision costs the same however long the run is.
MAX_GAINS = 128
MAX_PENDING = 32
_LARGEST = 1e100  # a number beyond this has diverged, and its square might overflow


@refuses_unknown_arguments
class PB2(PopulationBasedTraining):
    """Population Based Training in which a model, and not chance, picks each clone's new values.

    The model learns how fast each config has improved the metric lately. `hyperparam_bounds` has
    the lowest and the highest value of each number that it may change, nested as the config is.

        PB2(
            time_attr="training_iteration",
            perturbation_interval=5,
            hyperparam_bounds={"lr": [1e-4, 0.1], "momentum": [0.5, 0.99]},
        )
    """

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60.0,
        hyperparam_bounds: Mapping[Any, Any] | None = None,
        quantile_fraction: float = 0.25,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
        custom_explore_fn: Callable[[dict[Any, Any]], dict[Any, Any]] | None = None,
    ) -> None:
        if not isinstance(hyperparam_bounds, Mapping) or not hyperparam_bounds:
            raise ValueError('Say what PB2 may change: hyperparam_bounds={"lr": [1e-4, 0.1]}.')
        self._bounds = list(_checked(plain_space(hyperparam_bounds), path=()))
        # These ranges only fill in the values that a config lacks.
        ranges: dict[Any, Any] = {}
        for bound in self._bounds:
            ranges = _with_value(ranges, bound.path, bound.domain())
        super().__init__(
            time_attr,
            metric,
            mode,
            perturbation_interval,
            hyperparam_mutations=ranges,
            quantile_fraction=quantile_fraction,
            custom_explore_fn=custom_explore_fn,
            log_config=log_config,
            require_attrs=require_attrs,
            synch=synch,
        )

    def _make_policy(self, context: PolicyContext) -> Policy:
        self._check_run(context)
        return _Bandits(self, context)


class _Bound(NamedTuple):
    """The limits of one hyperparameter, and the keys that lead to it."""

    path: tuple[Any, ...]
    low: float
    high: float

    def domain(self) -> Any:
        return Float(self.low, self.high) if self.low < self.high else [self.low]

    def value_in(self, config: Any) -> Any:
        for key in self.path:
            config = config.get(key) if isinstance(config, Mapping) else None
        return config

    def share_of(self, value: float) -> float:
        """Where the value lies, from 0 at `low` to 1 at `high`."""
        return (value - self.low) / (self.high - self.low) if self.low < self.high else 0.0

    def value_at(self, share: float, like: object) -> float:
        """The inverse of `share_of`. An int stays an int, if the bounds are whole too."""
        value = min(self.low + share * (self.high - self.low), self.high)
        is_whole = isinstance(like, numbers.Integral) and self.low % 1 == self.high % 1 == 0
        return round(value) if is_whole else value


def _checked(bounds: Any, path: tuple[Any, ...]) -> Iterator[_Bound]:
    if isinstance(bounds, Mapping) and bounds:
        for key, below in bounds.items():
            yield from _checked(below, (*path, key))
        return
    place = "hyperparam_bounds" + "".join(f"[{key!r}]" for key in path)
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise ValueError(f"{place} must be [low, high] or a dict of those, not {describe(bounds)}.")
    low, high = bounds
    check_number(f"The low end of {place}", low, least=-_LARGEST, most=_LARGEST)
    check_number(f"The high end of {place}", high, least=low, most=_LARGEST)
    yield _Bound(path, float(low), float(high))


def _with_value(config: Mapping[Any, Any], path: Sequence[Any], value: Any) -> dict[Any, Any]:
    """A copy of `config` with this value at the end of `path`."""
    key, *rest = path
    return {**config, key: _with_value(config.get(key, {}), rest, value) if rest else value}


def _is_usable(value: Any) -> bool:
    """Whether this is a number that has not diverged. NaN fails the comparison."""
    is_number = isinstance(value, numbers.Real)
    return is_number and abs(value) <= _LARGEST


class _Gain(NamedTuple):
    """How fast one config improved one trial between two of its comparisons."""

    trial: str
    length: int  # how many results the trial had at the end
    inputs: list[float]  # the time and the metric at the start, and then the config's shares
    rate: float  # more is better. It is minus infinity if the metric diverged


class _Bandits(_Population):
    """PB2's policy: PBT's, which also collects the gains that the model learns from."""

    def __init__(self, scheduler: PB2, context: PolicyContext) -> None:
        super().__init__(scheduler, context)
        self._bounds = scheduler._bounds
        self._gains: deque[_Gain] = deque(maxlen=MAX_GAINS)
        # The time and the metric of each trial's first result, from which its first gain counts.
        self._firsts: dict[str, tuple[float | None, float | None]] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            trial = state.trials[record.trial]
            if trial.length == 1 and trial.last:
                self._firsts[trial.id] = self._position(trial.last)
        elif type(record) is r.Staged:
            trial = state.trials[record.trial]
            if trial.last and self._is_due(trial, trial.last):
                self._gains.extend(self._gain(trial, trial.last))
        elif type(record) is r.Rewound:
            kept = [
                gain
                for gain in self._gains
                if gain.trial != record.trial or gain.length <= record.length
            ]
            self._gains = deque(kept, maxlen=MAX_GAINS)
        super().observe(record, state)

    def _position(self, step: Step) -> tuple[float | None, float | None]:
        return step.number(self._pbt._time_attr), step.number(self._metric)

    def _shares(self, config: Json) -> list[float] | None:
        """Where a config lies within the bounds, or None if it lacks a number for one."""
        decoded = decode(config)
        values = [bound.value_in(decoded) for bound in self._bounds]
        if not all(map(_is_usable, values)):
            return None
        pairs = zip(self._bounds, values, strict=True)
        return [bound.share_of(float(value)) for bound, value in pairs]

    def _gain(self, trial: TrialState, step: Step) -> Iterator[_Gain]:
        """The gain from the trial's last comparison or clone up to `step`, if it can be told."""
        marks = self._marks[trial.id]
        first = self._firsts.get(trial.id, (None, None))
        began, before = (marks[-1].time, marks[-1].start_score) if marks else first
        ended, after = self._position(step)
        shares = self._shares(step.attempt.config)
        if began is None or before is None or ended is None or after is None or shares is None:
            return
        if not all(map(_is_usable, (began, before, ended))) or ended <= began:
            return
        sign = 1 if self._mode == "max" else -1
        rate = sign * (after - before) / (ended - began) if _is_usable(after) else -math.inf
        inputs = [began / self._pbt._interval, before, *shares]
        yield _Gain(trial.id, trial.length, inputs, rate)

    def _pending(self, trial: TrialState) -> list[list[float]]:
        """The configs that other clones are trying, and that have not been scored yet."""
        unscored = [
            other
            for other in self._living.values()
            if other is not trial
            and other.clones
            and other.clones[-1].length == self._marks[other.id][-1].length
        ]
        shares = (self._shares(other.config) for other in unscored[-MAX_PENDING:])
        return [each for each in shares if each is not None]

    def _mutated(
        self, trial: TrialState, step: Step | None, donor: TrialState, rng: random.Random
    ) -> dict[Any, Any]:
        """The donor's config, with the values that the model picks for the donor's weights."""
        from steadytune.schedulers.bandit import choose  # which imports NumPy

        point = donor.restore_point
        config = self._pbt._mutations.complete(self._context.objects.decode(point.config), rng)
        gains = [*self._gains, *(self._gain(trial, step) if step else ())]
        time, score = self._position(point.last) if point.last else (None, None)
        if time is None or score is None or not (_is_usable(time) and _is_usable(score)):
            # The donor's newest checkpoint may belong to a result that was not compared.
            mark = self._marks[donor.id][-1]
            time, score = mark.time, mark.start_score or 0.0
        if gains and _is_usable(time) and _is_usable(score):
            shares = choose(
                inputs=[gain.inputs for gain in gains],
                rates=[gain.rate for gain in gains],
                start=(time / self._pbt._interval, score),
                pending=self._pending(trial),
                seed=rng.getrandbits(56),
            )
        else:
            shares = [rng.random() for _ in self._bounds]
        for bound, share in zip(self._bounds, shares, strict=True):
            value = bound.value_at(share, like=bound.value_in(config))
            config = _with_value(config, bound.path, value)
        return config
