"""The verb `compare`, which prints experiments side by side, with a column for each."""

from collections.abc import Iterator, Sequence

from steadytune.cli.output import date, say, say_json, table
from steadytune.cli.run_summary import Document, describe_counts, describe_winner, summarise
from steadytune.display.spelling import config_rows
from steadytune.display.text import brief, clip, counted, duration, shorten
from steadytune.experiment.records import Mode
from steadytune.experiment.values import decode
from steadytune.experiment.winner import Winner, caveats
from steadytune.results.answers import Answers
from steadytune.results.comparison import (
    Contest,
    Training,
    goals_of,
    goals_to_compare,
    has_reported,
)
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run

_ABSENT = "-"
_MAX_CELL = 60  # characters
_MAX_SAME = 12  # how many of the values that all configs share are listed


class _Column:
    """One of the runs that are compared."""

    def __init__(self, run: Run) -> None:
        self.training = Training()
        live_run = LiveRun(run, [self.training])
        self.view = live_run.view()
        self.opened = live_run.state.opened
        self.answers = Answers(self.view)
        self.summary = summarise(live_run)

    def why_no_score(self, metric: str) -> str:
        if not any(trial.last for trial in self.view.state.listed()):
            return "no results"
        if not has_reported(self.view, metric):
            return "not reported"
        return "none finite" if self.answers.feasible else "none within the constraints"


class _Comparison:
    """The runs, their best trials by each goal, and the config that is shown for each run."""

    def __init__(self, runs: Sequence[Run], metric: str | None, mode: Mode | None) -> None:
        self._columns = [_Column(run) for run in runs]
        self._labels = _labels([column.summary for column in self._columns])
        views = [column.view for column in self._columns]
        self._contests = [Contest(views, goal) for goal in goals_to_compare(views, metric, mode)]
        self._chosen = [self._choose(place) for place in range(len(runs))]
        # For each run, its chosen config's values as text, by flat name.
        self._configs = [
            dict(config_rows(decode(winner.trial.config))) if winner else None
            for winner, _ in self._chosen
        ]

    def _choose(self, place: int) -> tuple[Winner | None, str | None]:
        """A run's best trial and the metric: by its own goal, else by the first that it has."""
        own = goals_of(self._columns[place].view)[:1]
        for contest in sorted(self._contests, key=lambda contest: contest.goal not in own):
            if winner := contest.winners[place]:
                return winner, contest.goal.metric
        return None, None

    def _config_names(self) -> tuple[list[str], list[str]]:
        """The names whose values differ between the chosen configs, and all the others."""
        configs = [config for config in self._configs if config is not None]
        names = dict.fromkeys(name for config in configs for name in config)
        differs = {name: len({config.get(name) for config in configs}) > 1 for name in names}
        different = [name for name in names if differs[name]]
        return different, [name for name in names if not differs[name]]

    def document(self) -> Document:
        """What `--json` prints."""
        return {
            "goals": [contest.goal._asdict() for contest in self._contests],
            "experiments": [self._experiment(place) for place in range(len(self._columns))],
            "config_differences": self._config_names()[0],
            "notes": list(self._notes()),
        }

    def _experiment(self, place: int) -> Document:
        column = self._columns[place]
        scores: list[Document | None] = []
        for contest in self._contests:
            if winner := contest.winners[place]:
                leads = {"leads": contest.leads(winner)}
                scores.append(describe_winner(column.view.state, winner) | leads)
            else:
                scores.append(None)
        chosen, metric = self._chosen[place]
        return column.summary | {
            "searcher": column.opened.searcher,
            "scheduler": column.opened.scheduler,
            "iterations": column.training.iterations,
            "training_s": column.training.seconds,
            "scores": scores,
            "config": decode(chosen.trial.config) if chosen else None,
            "config_by": metric,
        }

    def lines(self) -> list[str]:
        gap = [""] * (len(self._columns) + 1)
        rows = [["", *self._labels]]
        for section in (self._run_rows(), self._score_rows(), self._config_rows()):
            # A row with nothing in it is about something that none of the runs has.
            if filled := [row for row in section if any(row[1:])]:
                rows += [[title, *(cell or _ABSENT for cell in cells)] for title, *cells in filled]
                rows.append(gap)
        notes = [*self._shared_values(), *self._notes(), *self._warnings()]
        return table(rows if notes else rows[:-1]) + notes

    def _run_rows(self) -> Iterator[list[str]]:
        facts = [_facts(column) for column in self._columns]
        for title in facts[0]:
            yield [title, *(each[title] for each in facts)]

    def _score_rows(self) -> Iterator[list[str]]:
        for contest in self._contests:
            metric, mode = contest.goal
            scores = _spell_scores(contest.winners)
            cells = []
            for column, winner, score in zip(self._columns, contest.winners, scores, strict=True):
                if winner is None:
                    cells.append(column.why_no_score(metric))
                else:
                    cells.append(f"{score} *" if contest.leads(winner) else score)
            yield [f"best {clip(metric, _MAX_CELL)} ({mode})", *cells]
            yield ["  the mean of", *map(_describe_repeats, contest.winners)]

    def _config_rows(self) -> Iterator[list[str]]:
        names = []
        for winner, metric in self._chosen:
            by = f", by {clip(metric, _MAX_CELL)}" if metric and len(self._contests) > 1 else ""
            names.append(clip(winner.trial.created.name, _MAX_CELL) + by if winner else "")
        yield ["best trial", *names]
        different, same = self._config_names()
        is_alone = sum(config is not None for config in self._configs) == 1
        for name in same if is_alone else different:
            values = [config.get(name, "") if config else "" for config in self._configs]
            yield [f"  {name}", *_shorten_apart(values)]

    def _shared_values(self) -> Iterator[str]:
        """The values that the chosen configs have in common, which the table leaves out."""
        configs = [config for config in self._configs if config is not None]
        _, same = self._config_names()
        if len(configs) > 1 and same:
            shown = [f"{name}={shorten(configs[0][name], _MAX_CELL)}" for name in same[:_MAX_SAME]]
            rest = f", and {len(same) - len(shown):,} more" if len(same) > len(shown) else ""
            yield f"The same in each best config: {', '.join(shown)}{rest}"

    def _notes(self) -> Iterator[str]:
        """Sentences on what makes the runs' scores hard to compare."""
        columns = self._columns
        if not self._contests:
            yield "No run has a metric to rank by. Pass --metric and --mode."
            return
        for contest in self._contests:
            metric, mode = contest.goal
            for label, column, winner in zip(self._labels, columns, contest.winners, strict=True):
                if winner and column.view.goals and contest.goal not in goals_of(column.view):
                    yield f"{label} was not tuned to {mode}imise {clip(metric, _MAX_CELL)}."
        if len({frozenset(column.opened.constraints) for column in columns}) > 1:
            yield "The constraints differ, and each run's best meets only its own."
        if len({column.opened.repeats for column in columns}) > 1:
            yield "The repeats differ, and a score from fewer of them owes more to luck."

    def _warnings(self) -> Iterator[str]:
        for place, column in enumerate(self._columns):
            winners = filter(None, (contest.winners[place] for contest in self._contests))
            texts = (text for winner in winners for text in caveats(column.view.state, winner))
            yield from (f"{self._labels[place]}: {text}" for text in dict.fromkeys(texts))


def compare(runs: Sequence[Run], *, metric: str | None, mode: Mode | None, as_json: bool) -> None:
    comparison = _Comparison(runs, metric, mode)
    if as_json:
        say_json(comparison.document())
    else:
        say(*comparison.lines())


def _labels(summaries: list[Document]) -> list[str]:
    """A title for each column: the experiment's name, or as much more as tells it apart."""
    labels = []
    for own in summaries:
        namesakes = [each for each in summaries if each["experiment"] == own["experiment"]]
        is_ambiguous = any(each["path"] != own["path"] for each in namesakes)
        label = own["path"] if is_ambiguous else own["experiment"]
        has_sibling = sum(each["path"] == own["path"] for each in namesakes) > 1
        labels.append(f"{label}, run {own['run']}" if has_sibling or own["run"] > 1 else label)
    return labels


def _facts(column: _Column) -> dict[str, str]:
    """A run's cells in the first rows, by the row's title."""
    summary = column.summary
    opened = column.opened
    training = column.training
    answers = column.answers
    noun = "config" if opened.repeats > 1 else "trial"
    goals = (f"{clip(metric, _MAX_CELL)} ({mode})" for metric, mode in goals_of(column.view))
    return {
        "state": summary["state"],
        "started": date(summary["started"]),
        "searcher": clip(opened.searcher, _MAX_CELL),
        "scheduler": clip(opened.scheduler, _MAX_CELL),
        "goal": ", ".join(goals),
        "trials": describe_counts(summary),
        "time": duration(summary["elapsed"]),
        "training": f"{duration(training.seconds)} in {counted(training.iterations, 'iteration')}",
        "constraints": clip(answers.describe_constraints(), 200) if answers.constraints else "",
        "Pareto front": counted(len(answers.front), noun) if opened.objectives else "",
    }


def _spell_scores(winners: list[Winner | None]) -> list[str]:
    """The scores, with as many digits as it takes to tell different ones apart."""
    scores = {winner.score for winner in winners if winner}
    digits = 6
    while digits < 17 and len({brief(score, digits) for score in scores}) < len(scores):
        digits += 1
    return [brief(winner.score, digits) if winner else "" for winner in winners]


def _describe_repeats(winner: Winner | None) -> str:
    return winner.basis_with_spread.removeprefix("the mean of ") if winner else ""


def _shorten_apart(values: list[str]) -> list[str]:
    """Values that fit their cells, unless cutting them would hide a difference."""
    short = [shorten(value, _MAX_CELL) for value in values]
    return short if len(set(short)) == len(set(values)) else values
