"""`AutoScheduler`: successive halving with promotions, fed by a model of the search space.

The model is in `steadytune.search.guided`, and runs on the search lane. This package decides how
far each trial trains, by rules that take microseconds. docs/auto.md has the whole method.

- `policy`: the decisions.
- `board`: what they rest on, folded from the records.
- `curve`: what is remembered of one trial's results, and the forecast made from it.
- `rung`: the trials that have reached one rung, and its quota of promotions.
- `timing`: how long training and resuming take.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.schedulers.policy import Policy, PolicyContext
from steadytune.schedulers.trial_scheduler import Ranking
from steadytune.space.mappings import as_points


@refuses_unknown_arguments
class AutoScheduler(Ranking):
    """Chooses which configs to try, and how far to train each. `max_t` is a whole training.

    Every config gets a short trial. Those that look best are resumed and trained further, and the
    results so far suggest the next configs. A trial that saves no checkpoints is stopped instead
    of paused. With a `search_alg`, that makes the configs, and this only schedules.

        TuneConfig(metric="loss", mode="min", num_samples=200, scheduler=AutoScheduler(max_t=50))

    `points_to_evaluate` are configs to try first, whole or in part.
    """

    def __init__(
        self,
        max_t: float,
        *,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Iterable[Mapping[Any, Any]] | None = None,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("max_t", max_t, above=0, most=2**63)
        self._max_t = max_t
        self._points = as_points(points_to_evaluate)

    def _make_policy(self, context: PolicyContext) -> Policy:
        from steadytune.schedulers.auto.policy import AutoPolicy  # here, so other runs do without

        if context.objectives:
            raise ValueError(
                "AutoScheduler ranks trials by one metric. Keep one, and give the others as "
                'constraints, such as ["latency <= 20"]. For the whole trade-off, use '
                'search_alg="optuna" with no scheduler.'
            )
        metric, mode = self._goal(context)
        return AutoPolicy(self._max_t, self._time_attr, metric, mode, context)
