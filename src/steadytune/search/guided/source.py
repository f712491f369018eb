"""`GuidedSource`: the default search, with a model that chooses what it would draw at random.

The driver's loop only notes each trial's best loss. All else happens on the search lane.
"""

import math
from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from steadytune.experiment import records as r
from steadytune.experiment.goal import Constraints
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.search import warm_start
from steadytune.search.guided.algebra import Array
from steadytune.search.guided.cube import Cube
from steadytune.search.guided.proposal import Proposal, key_of
from steadytune.search.random_source import RandomSource
from steadytune.search.source import NoSuggestion, Suggestion
from steadytune.space.compiled import Chooser, Space
from steadytune.space.dimensions import grid_options
from steadytune.space.domains import Domain
from steadytune.space.grid_order import GridPlan, Slot
from steadytune.space.matching import as_matchable
from steadytune.storage.run import Run

_RANDOM_TRIALS = 8  # how many must have a result before the model is asked
_MOST_RANKED = 1024  # trials. This bounds the time of a suggestion, however long the search is
_UNKNOWN = math.nan  # the loss of a trial that has no result yet
_LARGEST = 1e300  # a value beyond this, on either side, is a sign of divergence as NaN is
_SETTINGS = "model"  # the key under which a trial's `origin` holds the model's settings


class GuidedSource(RandomSource):
    """Goes through grids and given points as `RandomSource` does, and models all other values.

    A trial counts with its best result so far, however long it has trained. Promoted trials thus
    rise above the rest, and the model is drawn to configs that keep improving.
    """

    def __init__(
        self,
        space: Space,
        plan: GridPlan,
        seed: int,
        goal: tuple[str, Mode],
        constraints: Constraints,
        places: Sequence[warm_start.Location] = (),
    ) -> None:
        super().__init__(space, plan, seed, constant_grid=False)
        self.is_quick = False
        self._space = space
        self._cube = Cube(space)
        self._metric, mode = goal
        self._sign = -1 if mode == "max" else 1
        self._constraints = constraints
        self._places = places
        # These are written on the loop. A row is a trial of a warm start, or of this run.
        self._rows: dict[str, int] = {}  # by trial
        self._losses = array("d")  # by row, as is the next
        self._violations = array("d")  # of the constraints, at the latest result that has them
        # The configs of the rows that are not placed in the cube yet, and whether each is encoded.
        self._unplaced: deque[tuple[Any, bool]] = deque()
        # These belong to the search lane. The array has spare rows, and NaN for a misfit.
        self._points = np.empty((0, len(self._cube.axes)))
        self._placed = 0
        self._tried: set[bytes] = set()
        self._settings: Array | None = None

    def warm_up(self, run: Run) -> None:
        """Learn from the experiments of a warm start, before any record is observed."""
        is_resume = not run.reader().is_empty()
        metrics = list(dict.fromkeys([self._metric, *self._constraints.metrics]))
        pasts, left_out = warm_start.read_pasts(self._places, metrics, run, is_resume)
        fitting = [past for past in pasts if self._cube.locate(past.config) is not None]
        for past in fitting:
            values = dict(zip(metrics, past.scores, strict=True))
            self._losses.append(self._as_loss(values[self._metric]))
            self._violations.append(self._constraints.violation_by(values.get))
            self._unplaced.append((past.config, False))
        left_out[warm_start.MISFIT] += len(pasts) - len(fitting)
        warm_start.tell_of(len(fitting), left_out)

    def begin(self, state: RunState) -> None:
        origins = (trial.created.origin for trial in reversed(state.trials.values()))
        stored = next((origin[_SETTINGS] for origin in origins if _SETTINGS in origin), ())
        if len(stored) == len(self._cube.axes) + 2:  # else the script's space has changed
            self._settings = np.array(stored)
        super().begin(state)

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            self._note(record.trial, state.trials[record.trial].last)
        elif type(record) is r.Created:
            self._rows[record.trial] = len(self._losses)
            self._losses.append(_UNKNOWN)
            self._violations.append(0.0)
            self._unplaced.append((record.config, True))
        elif type(record) is r.Rewound:
            self._losses[self._rows[record.trial]] = _UNKNOWN
            self._violations[self._rows[record.trial]] = 0.0
            self._note(record.trial, state.trials[record.trial].scored)
        elif type(record) is r.Decided and record.status is Status.ERROR:
            self._note_failure(state.trials[record.trial])

    def _as_loss(self, value: float) -> float:
        return float(self._sign * value) if abs(value) < _LARGEST else math.inf

    def _note(self, trial: str, step: Step | None) -> None:
        if step is None:
            return
        row = self._rows[trial]
        if self._constraints and self._constraints.is_measured(step):
            self._violations[row] = self._constraints.violation(step)
        value = step.number(self._metric)
        if value is None:
            return
        loss = self._as_loss(value)
        if math.isnan(self._losses[row]) or loss < self._losses[row]:
            self._losses[row] = loss

    def _note_failure(self, trial: TrialState) -> None:
        """A config that fails before any result, as one that needs too much memory, ranks last."""
        row = self._rows[trial.id]
        if math.isnan(self._losses[row]):
            self._losses[row] = math.inf

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        suggestion = super().suggest(trial_id)
        if isinstance(suggestion, Suggestion) and self._settings is not None:
            suggestion.origin[_SETTINGS] = self._settings.tolist()
        return suggestion

    def _chooser(self, slot: Slot, key: str) -> Chooser:
        draw = super()._chooser(slot, key)
        is_given_point = slot.space is not self._space
        answers = {} if is_given_point else self._propose(slot, key)

        def choose(name: str, domain: Domain) -> Any:
            return answers[name] if name in answers else draw(name, domain)

        return choose

    def _propose(self, slot: Slot, key: str) -> dict[str, Any]:
        """The model's answers for a slot, or none while it has too little to go by."""
        fixed = grid_options(slot.space, slot.point)
        if len(fixed) == len(self._cube.axes):
            return {}
        self._place_new_rows()
        points = self._points[: self._placed]
        losses = np.array(self._losses[: self._placed])
        rows = np.flatnonzero(~np.isnan(losses) & ~np.isnan(points[:, 0]))
        if len(rows) < _RANDOM_TRIALS:
            return {}
        rng = np.random.default_rng(xxh3_64_intdigest(key.encode()))
        violations = np.array(self._violations[: self._placed])
        violations[np.isinf(losses)] = math.inf
        if len(rows) > _MOST_RANKED:
            rows = rows[_shortlist(losses[rows], violations[rows], rng)]
        ranks = _ranks(losses[rows])
        if self._constraints:
            # The loss decides only between equal violations, as between trials that have none.
            ranks = _ranks(_ranks(violations[rows]) * 2 * len(ranks) + ranks)
        proposal = Proposal(self._cube, points[rows], ranks, self._settings, rng)
        # They are rounded as the journal will hold them, so that a resume goes on from the same.
        self._settings = proposal.settings.round(2)
        return self._cube.answers(proposal.choose(fixed, self._tried))

    def _place_new_rows(self) -> None:
        while self._unplaced:
            config, is_encoded = self._unplaced.popleft()
            point = self._cube.locate(as_matchable(config) if is_encoded else config)
            if self._placed == len(self._points):
                spare = np.empty((self._placed + 1, len(self._cube.axes)))
                self._points = np.concatenate([self._points, spare])
            self._points[self._placed] = math.nan if point is None else point
            self._placed += 1
            if point is not None and is_encoded:
                self._tried.add(key_of(point))


def _shortlist(losses: Array, violations: Array, rng: np.random.Generator) -> NDArray[np.intp]:
    """The places of the trials to rank: half are the best, and the others are drawn at random."""
    half = _MOST_RANKED // 2
    is_feasible = violations == 0
    has_enough_feasible = np.count_nonzero(is_feasible) >= half
    badness = np.where(is_feasible, losses, math.inf) if has_enough_feasible else violations
    order = np.argpartition(badness, half)
    others = np.unique(rng.integers(half, len(order), size=half))
    return np.append(order[:half], order[others])


def _ranks(losses: Array) -> Array:
    """Each loss's rank, from 1. Equal losses share the mean of their ranks."""
    _, groups, counts = np.unique(losses, return_inverse=True, return_counts=True)
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    ranks: Array = mean_ranks[groups]
    return ranks
