"""Searchers that wrap another: `ConcurrencyLimiter` and `Repeater`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment.values import copied, describe
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.searcher import Searcher, as_list

TRIAL_INDEX = "__trial_index__"


class WrappedRandom(Searcher):
    """Stands for random and grid search inside a wrapper. Only a run can ask it for configs."""

    def __init__(self, settings: BasicVariantGenerator) -> None:
        self.settings = settings

    def suggest(self, trial_id: str) -> None:
        raise TypeError(
            "Only Repeater and ConcurrencyLimiter themselves, as a Tuner's search_alg, can wrap "
            "BasicVariantGenerator. Use OptunaSearch(sampler=optuna.samplers.RandomSampler())."
        )


class Wrapper(Searcher):
    """A searcher that wraps another, and by default passes each call on to it.

    A run never uses the user's wrapper itself. It makes a fresh one with `_around`, and a resume
    rebuilds that one's state from the journal.
    """

    def __init__(self, searcher: Searcher | BasicVariantGenerator) -> None:
        if isinstance(searcher, BasicVariantGenerator):
            searcher = WrappedRandom(searcher)
        if not isinstance(searcher, Searcher):
            raise TypeError(
                f"{type(self).__name__} wraps a Searcher, such as OptunaSearch(), or "
                f"BasicVariantGenerator() for random and grid search, not {describe(searcher)}."
            )
        self.searcher = searcher

    @property
    def metric(self) -> Any:
        return self.searcher.metric

    @property
    def mode(self) -> Any:
        return self.searcher.mode

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[Any, Any], **spec: Any
    ) -> bool:
        return self.searcher.set_search_properties(metric, mode, config, **spec)

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        return self.searcher.set_max_concurrency(max_concurrent)

    def add_evaluated_point(self, *args: Any, **kwargs: Any) -> None:
        self.searcher.add_evaluated_point(*args, **kwargs)

    def _around(self, searcher: Searcher) -> "Wrapper":
        """A new wrapper with this one's settings and none of its state, around `searcher`."""
        raise NotImplementedError


@refuses_unknown_arguments
class ConcurrencyLimiter(Wrapper):
    """Keeps at most `max_concurrent` of a searcher's trials under way.

    With `batch`, the searcher hears of no end, and a full batch gets no successor, until all trials
    of the batch have ended. A trial that a scheduler holds at a rung is not under way.

        ConcurrencyLimiter(OptunaSearch(), max_concurrent=4)
    """

    def __init__(
        self, searcher: Searcher | BasicVariantGenerator, max_concurrent: int, batch: bool = False
    ) -> None:
        super().__init__(searcher)
        check_number("max_concurrent", max_concurrent, least=1, whole=True)
        self.max_concurrent = int(max_concurrent)
        self.batch = bool(batch)
        self.live_trials: set[str] = set()
        # The ends that the searcher has not been told of yet: each trial's last result and whether
        # it failed. That is None for a trial that is only held.
        self._ended: dict[str, tuple[dict[str, Any] | None, bool | None]] = {}

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        if len(self.live_trials) >= self.max_concurrent:
            return None
        suggestion = self.searcher.suggest(trial_id)
        if isinstance(suggestion, dict):
            self.live_trials.add(trial_id)
        return suggestion

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._leave(trial_id, result, bool(error))

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._leave(trial_id, result, None)

    def _release(self, trial_id: str) -> None:
        self.live_trials.add(trial_id)
        is_hold_untold = self._ended.pop(trial_id, None) is not None
        if not is_hold_untold:
            self.searcher._release(trial_id)

    def _leave(self, trial_id: str, result: dict[str, Any] | None, error: bool | None) -> None:
        """Free the trial's place and tell the searcher, at once or at the end of the batch."""
        if trial_id not in self.live_trials:
            return
        self._ended[trial_id] = result, error
        if not self.batch or len(self._ended) == len(self.live_trials):
            ended = self._ended
            self._ended = {}
            self.live_trials.difference_update(ended)
            for each, (last, failed) in ended.items():
                if failed is None:
                    self.searcher._hold(each, last or {})
                else:
                    self.searcher.on_trial_complete(each, result=last, error=failed)

    def _around(self, searcher: Searcher) -> Wrapper:
        return ConcurrencyLimiter(searcher, self.max_concurrent, self.batch)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self.live_trials.add(trial_id)
        self.searcher._recall(trial_id, config, origin)

    def _reopen(self, trial_id: str) -> None:
        self.live_trials.add(trial_id)
        self._ended.pop(trial_id, None)
        self.searcher._reopen(trial_id)


@dataclass
class _Group:
    """The trials of one config. The searcher knows it by the first one's id."""

    config: dict[Any, Any]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # the latest, by trial
    ended: dict[str, bool] = field(default_factory=dict)  # whether it failed, by trial
    held: frozenset[str] = frozenset()  # its trials that a scheduler holds
    is_held: bool = False  # whether the searcher knows the whole group as held

    @property
    def id(self) -> str:
        return next(iter(self.scores))


@refuses_unknown_arguments
class Repeater(Wrapper):
    """Runs each config `repeat` times, and tells the searcher the mean of those that did not fail.

    The mean leaves out NaN. `num_samples` counts the repeats. With `set_index`, a trial finds which
    repeat it is, from 0, in `config["__trial_index__"]`.

        Repeater(OptunaSearch(), repeat=5)
    """

    _other_metrics: tuple[str, ...] = ()  # those beside the searcher's own that get a mean

    def __init__(
        self, searcher: Searcher | BasicVariantGenerator, repeat: int = 1, set_index: bool = True
    ) -> None:
        super().__init__(searcher)
        check_number("repeat", repeat, least=1, whole=True)
        if any(isinstance(layer, Repeater) for layer in layers(self.searcher)):
            raise ValueError("A Repeater cannot wrap another. Use one, with a larger repeat.")
        self.repeat = int(repeat)
        self._set_index = bool(set_index)
        self._groups: dict[str, _Group] = {}  # by trial
        self._newest: _Group | None = None

    @property
    def _averaged(self) -> list[str]:
        return [*as_list(self.metric), *self._other_metrics]

    @property
    def _owed(self) -> int:
        """How many trials the newest config still has to get."""
        return max(self.repeat - len(self._newest.scores), 0) if self._newest else 0

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        if not (self._newest and self._owed):
            suggestion = self.searcher.suggest(trial_id)
            if not isinstance(suggestion, dict):
                return suggestion
            self._newest = _Group(suggestion)
        config: dict[Any, Any] = copied(self._newest.config)
        if self._set_index:
            config[TRIAL_INDEX] = len(self._newest.scores)
        self._join(trial_id, self._newest)
        return config

    def _join(self, trial_id: str, group: _Group) -> None:
        self._groups[trial_id] = group
        group.scores[trial_id] = {}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if group := self._groups.get(trial_id):
            group.scores[trial_id].update(scores_in(result, self._averaged))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        group = self._groups.get(trial_id)
        if group is None:
            return
        self.on_trial_result(trial_id, result or {})
        group.ended[trial_id] = error
        self._tell_if_at_rest(group)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        if group := self._groups.get(trial_id):
            group.held |= {trial_id}
            self._tell_if_at_rest(group)

    def _release(self, trial_id: str) -> None:
        if group := self._groups.get(trial_id):
            group.held -= {trial_id}
            self._wake(group)

    def _wake(self, group: _Group) -> None:
        if group.is_held:
            group.is_held = False
            self.searcher._release(group.id)

    def _tell_if_at_rest(self, group: _Group) -> None:
        """Once all of a group have ended or are held, tell the searcher each metric's mean."""
        is_still_growing = group is self._newest and self._owed > 0
        if len(group.ended) + len(group.held) < len(group.scores) or is_still_growing:
            return
        good = [scores for trial, scores in group.scores.items() if not group.ended.get(trial)]
        means = {}
        for metric in self._averaged:
            values = [scores[metric] for scores in good if metric in scores]
            if values:
                means[metric] = _mean(values)
        if group.held:
            group.is_held = True
            self.searcher._hold(group.id, means)
        else:
            self.searcher.on_trial_complete(group.id, result=means or None, error=not good)

    def _around(self, searcher: Searcher) -> Wrapper:
        return Repeater(searcher, self.repeat, self._set_index)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        if not (self._newest and origin.get("repeat")):
            suggested = {key: value for key, value in config.items() if key != TRIAL_INDEX}
            self._newest = _Group(suggested)
            self.searcher._recall(trial_id, self._newest.config, origin)
        self._join(trial_id, self._newest)

    def _reopen(self, trial_id: str) -> None:
        if group := self._groups.get(trial_id):
            group.ended.pop(trial_id, None)
            self._wake(group)
            self.searcher._reopen(group.id)


def _mean(scores: list[float]) -> float:
    """The mean of the scores that are not NaN, or NaN if there are none."""
    numbers = [score for score in scores if not math.isnan(score)]
    return sum(numbers) / len(numbers) if numbers else math.nan


def layers(searcher: Searcher) -> Iterator[Searcher]:
    """A searcher and those that it wraps, outermost first. A user's subclass counts as the last."""
    yield searcher
    if isinstance(searcher, Wrapper) and type(searcher) in (ConcurrencyLimiter, Repeater):
        yield from layers(searcher.searcher)


def core_of(search: Searcher | BasicVariantGenerator) -> Searcher | BasicVariantGenerator:
    """The search inside any wrappers."""
    if not isinstance(search, Searcher):
        return search
    *_, core = layers(search)
    return core.settings if isinstance(core, WrappedRandom) else core


def repeats_of(searcher: Searcher) -> int:
    """How many trials each of the searcher's configs gets."""
    return next((layer.repeat for layer in layers(searcher) if isinstance(layer, Repeater)), 1)


def scores_in(result: dict[str, Any], metrics: list[str]) -> dict[str, float]:
    """Those of `metrics` that a flat result has a number for."""
    return {name: float(result[name]) for name in metrics if isinstance(result.get(name), Real)}
