"""A `Searcher` as a run's `ConfigSource`.

The driver's loop only queues what happened. The search lane tells the searcher of it, a whole
journal entry at a time, so that a snapshot is always at a known place in the journal.
"""

import functools
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import Json, decode, flatten
from steadytune.search import warm_start
from steadytune.search.limiters import (
    ConcurrencyLimiter,
    Repeater,
    WrappedRandom,
    Wrapper,
    layers,
    repeats_of,
)
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.searcher_adapters import (
    OptunaLearner,
    RandomLearner,
    SearcherAdapter,
    UserLearner,
    is_plain_optuna,
)
from steadytune.search.source import NoSuggestion, Suggestion
from steadytune.space.seeds import RunSeed
from steadytune.storage.run import Run


class SearcherSource:
    """Making one checks the search, and leaves the user's searcher as it is."""

    is_quick = False

    def __init__(
        self,
        searcher: Searcher,
        space: dict[Any, Any],
        num_samples: int,
        seed: RunSeed,
        goal: tuple[str | None, str | None],
        places: Sequence[warm_start.Location] = (),
    ) -> None:
        *wrappers, core = layers(searcher)
        repeat = repeats_of(searcher)
        self._learner: SearcherAdapter
        configs = -1 if num_samples == -1 else -(-num_samples // repeat)
        if isinstance(core, WrappedRandom):
            if places:
                raise ValueError("Random search learns nothing from warm_start. Use OptunaSearch.")
            self._learner = RandomLearner(core.settings, space, seed.value, configs)
        elif isinstance(core, OptunaSearch) and is_plain_optuna(core):
            self._learner = OptunaLearner(core, space, goal, seed, configs)
        else:
            self._learner = UserLearner(core, space, goal, seed)
        self._top: Searcher = self._learner
        for wrapper in reversed(wrappers):
            assert isinstance(wrapper, Wrapper)
            self._top = wrapper._around(self._top)
        self._repeater = next((w for w in layers(self._top) if isinstance(w, Repeater)), None)
        self.name, self.metrics = self._learner.name, as_list(self._learner.metric)
        if places and type(core).add_evaluated_point is Searcher.add_evaluated_point:
            raise ValueError(f"warm_start needs {type(core).__name__}.add_evaluated_point.")
        learns_means = self._repeater and not isinstance(core, WrappedRandom)
        if (places or learns_means) and not self.metrics:
            who = "warm_start" if places else "Repeater"
            raise ValueError(f'{who} needs a goal: TuneConfig(metric="loss", mode="min").')
        self._places = places
        self._num_samples = num_samples
        self.planned: int | None = None
        self._decode: Callable[[Json], Any] = decode
        self._queue: deque[tuple[int, Callable[[], None]]] = deque()
        self._known_as: dict[str, str] = {}  # a restart goes by the id of the trial it replaces
        self._ended: set[str] = set()
        self._made = self._saved_entries = 0
        self._varied: dict[str, Any] = {}  # of the newest trial
        self._left_out: Counter[str] = Counter()
        self._is_replaying = True

    @property
    def objectives(self) -> dict[str, r.Mode]:
        """The mode of each metric that is optimised, if there are several."""
        goals = zip(self.metrics, as_list(self._learner.mode), strict=False)
        optimised = {metric: mode for metric, mode in goals if mode in ("min", "max")}
        return optimised if len(optimised) > 1 else {}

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
        own = (w.max_concurrent for w in layers(self._top) if isinstance(w, ConcurrencyLimiter))
        self._learner.start(saved, spec, min(filter(None, (limit, *own)), default=None))
        if saved is None:  # or it has learned them already
            is_resume = not run.reader().is_empty()
            pasts, self._left_out = warm_start.read_pasts(
                self._places, self.metrics, run, is_resume
            )
            for past in pasts:
                self._learner.learn(past)

    def begin(self, state: RunState) -> None:
        self._is_replaying = self._learner.knows_result = False
        learner = self._learner
        learner.begin()
        self._left_out[warm_start.MISFIT] += learner.misfits
        warm_start.tell_of(learner.fitting, self._left_out)
        self.planned = self._count_trials()

    def _count_trials(self) -> int | None:
        """How many trials the run will have in all, if that is known."""
        learner = self._learner
        repeat = self._repeater.repeat if self._repeater else 1
        begun = self._made + (self._repeater._owed if self._repeater else 0)
        if learner.decides_count:
            left = learner.configs_left()
            return None if left is None else begun + left * repeat
        if self._num_samples == -1:
            return None
        # Given points are all tried, even beyond `num_samples`.
        points = learner.points_left()
        planned = max(begun + points * repeat if points else self._made, self._num_samples)
        if planned > self._made and (missing := (begun - planned) % repeat):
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
        if (news := self._news(record, state)) is None:
            return
        if self._is_replaying:
            self._learner.knows_result = state.entries <= self._saved_entries
            news()
        else:
            self._queue.append((state.entries, news))

    def _news(
        self, record: r.Created | r.Reported | r.Decided, state: RunState
    ) -> Callable[[], None] | None:
        """What to tell the searcher. It holds nothing that the loop will change."""
        trial_id = self._known_as.get(record.trial, record.trial)
        last = state.trials[record.trial].last
        if isinstance(record, r.Reported):
            return None if record.done else functools.partial(self._result, trial_id, last)
        if isinstance(record, r.Created) and not record.replaces:
            return functools.partial(self._recall, record) if self._is_replaying else None
        if isinstance(record, r.Decided) and record.status in FINISHED:
            if record.cause is Cause.REPLACED or trial_id in self._ended:
                return None
            self._ended.add(trial_id)
            return functools.partial(self._end, trial_id, last, record.status is Status.ERROR)
        if trial_id in self._ended:
            self._ended.remove(trial_id)
            return functools.partial(self._top._reopen, trial_id)
        return None

    def _recall(self, created: r.Created) -> None:
        self._made += 1
        self._varied = self._decode(created.varied)
        self._top._recall(created.trial, self._decode(created.config), created.origin)

    def _result(self, trial_id: str, step: Step | None) -> None:
        if step:
            self._top.on_trial_result(trial_id, flatten(step.result(self._decode)))

    def _end(self, trial_id: str, step: Step | None, error: bool) -> None:
        result = flatten(step.result(self._decode)) | {"done": True} if step and not error else None
        self._top.on_trial_complete(trial_id, result, error)

    @property
    def needs_advance(self) -> bool:
        return bool(self._queue)

    def deliver(self, entries: int) -> None:
        """Tell the searcher of the journal's first `entries` entries."""
        while self._queue and self._queue[0][0] <= entries:
            self._queue.popleft()[1]()

    def dump(self) -> bytes | None:
        """The searcher's state, unless the journal is enough to rebuild it."""
        return self._learner.dump()

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        if self.planned is not None and self._made >= self.planned:
            return NoSuggestion.FINISHED
        self._learner.latest = None
        config = self._top.suggest(trial_id)
        if not isinstance(config, dict):
            return NoSuggestion.LATER if config is None else NoSuggestion.FINISHED
        self._made += 1
        new = self._learner.latest or Suggestion(config, self._varied, {"repeat": True})
        self._varied = new.varied
        return Suggestion(config, new.varied, new.origin)
