"""A `Searcher` as a run's `ConfigSource`.

The driver's loop only queues what happened. The search lane tells the searcher of it, a whole
journal entry at a time, so that a snapshot is always at a known place in the journal.
"""

import dataclasses
import functools
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.repeats import REPEAT
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import Json, decode, flatten
from steadytune.search import warm_start
from steadytune.search.added import check_new
from steadytune.search.bohb import TuneBOHB
from steadytune.search.bohb.adapter import BohbAdapter
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.hyperopt.adapter import HyperOptAdapter
from steadytune.search.limiters import (
    TRIAL_INDEX,
    ConcurrencyLimiter,
    Repeater,
    WrappedRandom,
    Wrapper,
    layers,
    repeats_of,
)
from steadytune.search.optuna import OptunaSearch
from steadytune.search.repeating import repeated
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.searcher_adapters import (
    OptunaAdapter,
    RandomAdapter,
    SearcherAdapter,
    is_plain_optuna,
    overrides_a_hook,
)
from steadytune.search.searcher_filters import Adopting, Constrained, Distinct, worst
from steadytune.search.source import Addition, NoSuggestion, Questions, Suggestion
from steadytune.search.user_adapter import UserAdapter
from steadytune.space.dimensions import dimensions
from steadytune.space.seeds import RunSeed
from steadytune.storage.run import Run


class SearcherSource:
    """Tells a searcher what the records say, and asks it for configs.

    Making one only checks the settings. The user's searcher is not touched until `start`.
    """

    is_quick = False

    def __init__(
        self,
        searcher: Searcher,
        space: dict[Any, Any],
        num_samples: int,
        seed: RunSeed,
        goal: tuple[Any, Any],
        places: Sequence[warm_start.Location] = (),
        questions: Questions | None = None,
    ) -> None:
        questions = questions or Questions()
        self._constraints = questions.constraints
        self._repeats = questions.repeats
        if questions.repeats > 1:
            searcher = Repeater(searcher, questions.repeats, set_index=False)
            if num_samples != -1:
                num_samples *= questions.repeats
        *wrappers, core = layers(searcher)
        # `num_samples` counts a Repeater's repeats, so the number of configs is rounded up.
        configs = -1 if num_samples == -1 else -(-num_samples // repeats_of(searcher))
        self._adapter: SearcherAdapter
        if isinstance(core, WrappedRandom):
            if places:
                raise ValueError("Random search learns nothing from warm_start. Use OptunaSearch.")
            self._adapter = RandomAdapter(core.settings, space, seed.value, configs)
        elif isinstance(core, OptunaSearch) and is_plain_optuna(core):
            self._adapter = OptunaAdapter(core, space, goal, seed=seed, samples=configs)
        elif isinstance(core, HyperOptSearch) and not overrides_a_hook(core):
            self._adapter = HyperOptAdapter(core, space, goal, seed.value, configs)
        elif isinstance(core, TuneBOHB) and not overrides_a_hook(core):
            self._adapter = BohbAdapter(core, space, goal, seed.value)
        else:
            self._adapter = UserAdapter(core, space, goal, seed)
        # Calls go to the outermost of fresh copies of the user's wrappers.
        self._outermost: Searcher = self._adapter
        self._tried = None
        self._distinct = None
        if questions.skip_duplicates:
            self._tried = self._adapter.skip_duplicates(seed.value)
            if self._tried is None:
                raise ValueError(
                    f"{type(core).__name__} cannot honour TuneConfig(skip_duplicates=...). "
                    "Use OptunaSearch, or AutoScheduler without a search_alg."
                )
            if not isinstance(core, WrappedRandom):  # which skips them itself
                self._distinct = Distinct(self._adapter, self._tried)
                self._outermost = self._distinct
        if self._constraints:
            self._outermost = Constrained(self._outermost, self._adapter, self._constraints)
        for wrapper in reversed(wrappers):
            assert isinstance(wrapper, Wrapper)
            self._outermost = wrapper._around(self._outermost)
        repeaters = (layer for layer in layers(self._outermost) if isinstance(layer, Repeater))
        self._repeater = next(repeaters, None)
        if self._repeater:
            self._repeater._other_metrics = self._constraints.metrics
        self._for_added = self._wrap_for_added()
        self._added: set[str] = set()
        self.name = self._adapter.name
        self.metrics = as_list(self._adapter.metric)
        if places and type(core).add_evaluated_point is Searcher.add_evaluated_point:
            raise ValueError(f"warm_start needs {type(core).__name__}.add_evaluated_point.")
        learns_means = self._repeater and not isinstance(core, WrappedRandom)
        if (places or learns_means) and not self.metrics:
            who = "warm_start" if places else "Repeater"
            raise ValueError(f'{who} needs a goal: TuneConfig(metric="loss", mode="min").')
        self._places = places
        self._num_samples = num_samples
        self.planned: int | None = None
        self._most_trials: int | None = None  # more than is planned, if the space has too few
        self._decode: Callable[[Json], Any] = decode
        # The calls that the searcher is yet to get, each with the number of its journal entry.
        self._queue: deque[tuple[int, Callable[[], None]]] = deque()
        self._known_as: dict[str, str] = {}  # a restart goes by the id of the trial it replaces
        self._ended: set[str] = set()  # the trials whose end has been told or queued
        self._held: set[str] = set()  # the trials that it knows, or will know, as held
        self._made = 0
        self._saved_entries = 0  # how many journal entries the searcher's snapshot includes
        self._varied: dict[str, Any] = {}  # the newest trial's searched values, for its repeats
        self._left_out: Counter[str] = Counter()  # earlier trials that are not learned, by reason
        self._is_replaying = True

    def _wrap_for_added(self) -> Searcher:
        """What hears of added trials. They take no place in the search's own groups and batches."""
        searcher: Searcher = Adopting(self._adapter, self._adapter)
        if self._constraints:
            searcher = Constrained(searcher, self._adapter, self._constraints)
        if self._repeater is None:
            return searcher
        repeater = Repeater(searcher, self._repeater.repeat)
        repeater._other_metrics = self._constraints.metrics
        return repeater

    def _listener_of(self, trial_id: str) -> Searcher:
        return self._for_added if trial_id in self._added else self._outermost

    @property
    def objectives(self) -> dict[str, r.Mode]:
        """The mode of each metric that is optimised, if there are several."""
        goals = zip(self.metrics, as_list(self._adapter.mode), strict=False)
        optimised = {metric: mode for metric, mode in goals if mode in ("min", "max")}
        return optimised if len(optimised) > 1 else {}

    def use_budgets(self, time_attr: str, budgets: Sequence[float]) -> None:
        """Take the times at which the scheduler compares trials. This comes before `start`."""
        self._adapter.use_budgets(time_attr, budgets)

    def start(
        self,
        run: Run,
        snapshot: tuple[int, bytes] | None,
        decode_config: Callable[[Json], Any],
        spec: dict[str, Any],
        limit: int | None,
    ) -> None:
        """Set the searcher up. The run's stored records are observed next, and then `begin`."""
        self._decode = decode_config
        self._saved_entries, saved = snapshot or (0, None)
        limits = [limit] if limit else []
        for layer in layers(self._outermost):
            if isinstance(layer, ConcurrencyLimiter):
                limits.append(layer.max_concurrent)
        self._adapter.start(saved, spec, min(limits, default=None))
        if saved is None:  # A snapshot already includes the warm start.
            is_resume = not run.reader().is_empty()
            metrics = [*self.metrics, *self._constraints.metrics]
            pasts, self._left_out = warm_start.read_pasts(self._places, metrics, run, is_resume)
            for past in pasts:
                scores = past.scores[: len(self.metrics)]
                if self._constraints.missed(dict(zip(metrics, past.scores, strict=True)).get):
                    scores = worst(as_list(self._adapter.mode))
                self._adapter.learn(dataclasses.replace(past, scores=scores))

    def begin(self, state: RunState) -> None:
        self._is_replaying = False
        adapter = self._adapter
        adapter.knows_result = False
        if self._tried:
            self._tried.take_up(state)
        adapter.begin()
        self._left_out[warm_start.MISFIT] += adapter.misfits
        warm_start.tell_of(adapter.fitting, self._left_out)
        self._plan_trials()

    def set_num_samples(self, num_samples: int) -> None:
        self._num_samples = num_samples if num_samples == -1 else num_samples * self._repeats
        repeat = self._repeater.repeat if self._repeater else 1
        self._adapter.set_num_samples(-1 if num_samples == -1 else -(-self._num_samples // repeat))
        self._plan_trials()

    def _plan_trials(self) -> None:
        adapter = self._adapter
        self._most_trials = self._count_trials()
        self.planned = self._most_trials
        if self._tried and dimensions(self._tried.space) and adapter.takes_substitutes:
            repeat = self._repeater.repeat if self._repeater else 1
            if (configs := self._tried.cap(None)) is not None:
                self.planned = min(self.planned or configs * repeat, configs * repeat)

    def _count_trials(self) -> int | None:
        """How many trials the run will have in all, if that is known."""
        adapter = self._adapter
        repeat = self._repeater.repeat if self._repeater else 1
        begun = self._made + (self._repeater._owed if self._repeater else 0)
        if adapter.decides_count:
            left = adapter.configs_left()
            return None if left is None else begun + left * repeat
        if self._num_samples == -1:
            return None
        # Given points are all tried, even beyond `num_samples`.
        points = adapter.points_left()
        at_least = begun + points * repeat if points else self._made
        planned = max(at_least, self._num_samples)
        missing = (begun - planned) % repeat
        if planned > self._made and missing:
            log.warning(
                "num_samples counts a Repeater's repeats, so its last config gets only %d of %d "
                "trials. Set num_samples=%d.",
                repeat - missing,
                repeat,
                planned + missing,
            )
        return planned

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, r.Created | r.Reported | r.Decided):
            return
        if isinstance(record, r.Created) and record.replaces:
            self._known_as[record.trial] = self._known_as.get(record.replaces, record.replaces)
        elif isinstance(record, r.Created) and is_added(record):
            self._added.add(record.trial)
        calls = (self._call_for_pause(record, state), self._call_for(record, state))
        for call in filter(None, calls):
            if self._is_replaying:
                self._adapter.knows_result = state.entries <= self._saved_entries
                call()
            else:
                self._queue.append((state.entries, call))

    def _call_for_pause(self, record: r.Record, state: RunState) -> Callable[[], None] | None:
        """The call that says that a scheduler or a user now holds a trial, or no longer does."""
        if not isinstance(record, r.Decided):
            return None
        trial_id = self._known_as.get(record.trial, record.trial)
        is_parked = record.status is Status.PAUSED and state.trials[record.trial].has_pause_request
        is_held = record.cause is Cause.HELD or is_parked
        if is_held == (trial_id in self._held) or trial_id in self._ended:
            return None
        if is_held:
            self._held.add(trial_id)
            return functools.partial(self._hold, trial_id, state.trials[record.trial].last)
        self._held.remove(trial_id)
        return functools.partial(self._listener_of(trial_id)._release, trial_id)

    def _call_for(
        self, record: r.Created | r.Reported | r.Decided, state: RunState
    ) -> Callable[[], None] | None:
        """The call that tells the searcher of a record, if it needs one.

        The call may run later on another thread, so it holds nothing that the loop will change.
        """
        trial_id = self._known_as.get(record.trial, record.trial)
        last = state.trials[record.trial].last
        if isinstance(record, r.Reported):
            return None if record.done else functools.partial(self._result, trial_id, last)
        if isinstance(record, r.Created) and not record.replaces:
            if is_added(record):
                return functools.partial(self._adopt, record)
            if self._is_replaying:
                return functools.partial(self._recall, record)
            return functools.partial(self._adapter.recorded, trial_id)
        if isinstance(record, r.Decided) and record.status in FINISHED:
            if record.cause is Cause.REPLACED or trial_id in self._ended:
                return None
            self._ended.add(trial_id)
            return functools.partial(self._end, trial_id, last, record.status is Status.ERROR)
        if trial_id in self._ended:  # A finished trial is reopened or restarted.
            self._ended.remove(trial_id)
            return functools.partial(self._listener_of(trial_id)._reopen, trial_id)
        return None

    def _recall(self, created: r.Created) -> None:
        self._made += 1
        self._varied = self._decode(created.varied)
        if self._distinct:
            self._distinct.note(created.trial, self._varied)
        self._outermost._recall(created.trial, self._decode(created.config), created.origin)

    def _adopt(self, created: r.Created) -> None:
        self._for_added._recall(created.trial, self._decode(created.config), created.origin)

    def _result(self, trial_id: str, step: Step | None) -> None:
        if step:
            self._listener_of(trial_id).on_trial_result(
                trial_id, flatten(step.result(self._decode))
            )

    def _hold(self, trial_id: str, step: Step | None) -> None:
        result = flatten(step.result(self._decode)) if step else {}
        self._listener_of(trial_id)._hold(trial_id, result)

    def _end(self, trial_id: str, step: Step | None, error: bool) -> None:
        result = None
        if step and not error:
            result = flatten(step.result(self._decode)) | {"done": True}
        self._listener_of(trial_id).on_trial_complete(trial_id, result, error)

    @property
    def needs_advance(self) -> bool:
        """Whether calls are queued for `deliver`."""
        return bool(self._queue)

    def deliver(self, entries: int) -> None:
        """Tell the searcher of the journal's first `entries` entries."""
        while self._queue and self._queue[0][0] <= entries:
            _, call = self._queue.popleft()
            call()

    def dump(self) -> bytes | None:
        """The searcher's state, unless the journal is enough to rebuild it."""
        return self._adapter.dump()

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        if self._most_trials is not None and self._made >= self._most_trials:
            return NoSuggestion.FINISHED
        self._adapter.latest = None
        config = self._outermost.suggest(trial_id)
        if not isinstance(config, dict):
            return NoSuggestion.LATER if config is None else NoSuggestion.FINISHED
        self._made += 1
        latest = self._adapter.latest
        if latest is None:  # A Repeater gave its config again without asking the adapter.
            assert self._repeater is not None
            repeat = self._repeater.repeat - self._repeater._owed - 1
            return Suggestion(config, self._varied, {REPEAT: repeat})
        self._varied = latest.varied
        return Suggestion(config, latest.varied, latest.origin)

    def suggest_added(self, addition: Addition) -> list[Suggestion]:
        first = self._adapter.draw_added(addition)
        check_new(self._tried, first)
        suggestions = repeated(first, self._repeater.repeat if self._repeater else 1)
        if self._repeater and self._repeater._set_index:
            for index, suggestion in enumerate(suggestions):
                suggestion.config[TRIAL_INDEX] = index
        return suggestions
