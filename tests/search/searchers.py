"""The counting searcher that tests share, written as users write one for Ray Tune, and helpers."""

import steadytune as tune
from steadytune.search import Searcher


class Counting(Searcher):
    """Suggests x = 0, 1, 2, ... and notes all that it hears."""

    def __init__(self, most=None, **goal):
        super().__init__(**goal)
        self.most = most
        self.suggested = []
        self.results = []
        self.ends = []
        self.points = []

    def suggest(self, trial_id):
        if len(self.suggested) == self.most:
            return Searcher.FINISHED
        self.suggested.append(trial_id)
        return {"x": len(self.suggested) - 1}

    def on_trial_result(self, trial_id, result):
        self.results.append((trial_id, result["training_iteration"]))

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.ends.append((trial_id, result and result.get("loss"), error))

    def add_evaluated_point(self, parameters, value, **more):
        self.points.append((parameters, value))


def square(config):
    tune.report({"loss": (config["x"] - 0.3) ** 2})


def states(searcher):
    return [trial.state.name for trial in searcher._ot_study.trials]


def xs(results):
    return [result.config["x"] for result in results]
