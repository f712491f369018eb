import math
from collections import Counter
from fractions import Fraction

import pytest
from support import history, report_with, state_of

import steadytune as tune
from steadytune.schedulers import HyperBandScheduler


class Line(tune.Trainable):
    def step(self):
        assert self.config["x"] != self.config.get("fails")
        return {"score": self.config["x"]}

    def save_checkpoint(self, checkpoint_dir):
        return {}

    def load_checkpoint(self, checkpoint):
        pass

    def reset_config(self, new_config):
        return True


def ends(results):
    return [result.metrics.get("training_iteration") for result in results]


def test_the_brackets_for_81_and_3_follow_the_papers_formula(fit):
    """Algorithm 1 of Li et al.: n = ceil((s_max + 1) * eta**s / (s + 1)), and r = R * eta**-s."""
    papers = [(math.ceil(Fraction(5 * 3**s, s + 1)), 81 // 3**s) for s in range(5)]
    assert papers == [(5, 81), (8, 27), (15, 9), (34, 3), (81, 1)]
    results = fit(
        Line,
        {"x": tune.grid_search(range(sum(n for n, _ in papers)))},
        scheduler=HyperBandScheduler(max_t=81, reduction_factor=3),
        metric="score",
        mode="max",
        reuse_actors=True,
        checkpoint_at_end=False,
    )
    remaining = ends(results)
    sizes = []
    for s, (n, r) in enumerate(papers):
        bracket = remaining[:n]
        remaining = remaining[n:]
        assert bracket == sorted(bracket)  # the better, the longer
        assert set(bracket) == {r * 3**i for i in range(s + 1)}
        sizes.append([sum(end >= r * 3**i for end in bracket) for i in range(s + 1)])
        # The paper rounds each rung's n * eta**-i down. Like Ray, we round it up.
        assert sizes[-1] == [math.ceil(Fraction(n, 3**i)) for i in range(s + 1)]
    assert sizes[3:] == [[34, 12, 4, 2], [81, 27, 9, 3, 1]]
    assert results[5].reason == "stopped by HyperBand at 27: score 5, cut-off 10, place 8 of 8"


def test_a_limit_below_a_brackets_size_and_a_failure_leave_nothing_paused(fit):
    results = fit(
        Line,
        {"x": tune.grid_search(range(17)), "fails": 5},
        scheduler=HyperBandScheduler(max_t=9),
        metric="score",
        mode="max",
        max_concurrent_trials=3,
    )
    assert Counter(result.status for result in results) == {"TERMINATED": 16, "ERROR": 1}
    assert {1, 3, 9} <= set(ends(results))
    assert ends(results)[-1] == 9


def test_a_function_is_ranked_at_the_rung_and_paused_at_its_next_checkpoint(fit):
    def train(config):
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 10):
            score = config["x"] if step <= 3 else -config["x"]
            if step % 4:
                tune.report({"score": score})
            else:
                report_with(step, {"score": score})

    scheduler = HyperBandScheduler(max_t=9)
    results = fit(
        train, {"x": tune.grid_search(range(8))}, scheduler=scheduler, metric="score", mode="max"
    )
    assert ends(results) == [9, 9, 9, 4, 4, 4, 9, 9]
    assert history(results[-1]) == list(range(1, 10))


def test_another_scheduler_frees_the_trials_that_hyperband_held(fit):
    class Enough(tune.Callback):
        def on_trial_start(self, trials, **info):
            assert not any(trial.status == "PAUSED" for trial in trials)

    settings = {"metric": "score", "mode": "max", "resume": True, "stop": {"training_iteration": 9}}
    space = {"x": tune.grid_search(range(8))}
    with pytest.raises(tune.TuneError):
        fit(Line, space, scheduler=HyperBandScheduler(max_t=9), callbacks=[Enough()], **settings)
    assert ends(fit(Line, space, **settings)) == [9] * 8
