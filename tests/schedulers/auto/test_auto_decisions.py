"""What `AutoScheduler` decides, under a simulated clock."""

import math
import statistics

import pytest
from simulated_search import EPOCHS, Setting, bowl, search

import steadytune as tune
from steadytune.experiment.records import Status
from steadytune.schedulers import AutoScheduler
from steadytune.schedulers.auto.curve import Level, forecast
from steadytune.search import BasicVariantGenerator


def final_loss(trial):
    return bowl(trial.config, EPOCHS)


def finished(trials):
    return [trial for trial in trials if trial.length == EPOCHS]


def statuses(trials):
    return {trial.status for trial in trials}


@pytest.mark.parametrize("workers", [1, 4, 256])
@pytest.mark.parametrize("count", [1, 3, 60])
def test_the_best_config_is_finished_and_nothing_stays_paused(workers, count):
    trials = search(num_samples=count, setting=Setting(workers))
    assert len(trials) == count
    assert statuses(trials) == {Status.TERMINATED}
    assert min(trials, key=final_loss).length == EPOCHS


def test_poor_configs_get_little_training():
    trials = search(num_samples=100)
    assert sum(trial.length for trial in trials) < 100 * EPOCHS / 6
    assert any(trial.attempts > 1 for trial in finished(trials))


@pytest.mark.parametrize("seed", range(3))
def test_later_configs_are_far_better_than_random_draws(seed):
    def late_distance(**settings):
        trials = search(num_samples=60, seed=seed, **settings)[30:]
        return statistics.median(bowl(trial.config, math.inf) for trial in trials)

    assert late_distance() < late_distance(search_alg=BasicVariantGenerator()) / 4


def test_a_curve_that_is_behind_but_falls_fast_ranks_above_a_flat_one():
    def heading_for(earlier, loss):
        return forecast(Level(0, loss), earlier, doublings=3, best=0.3, typical=0.9).loss

    assert heading_for(0.8, 0.5) < heading_for(0.41, 0.4) < 0.4
    assert heading_for(1e9, 0.5) > -0.1  # a fall from a very poor start promises no miracle


def test_curves_that_stall_and_then_drop_are_not_all_given_up():
    def curve(config, epoch):
        return bowl(config, 1) + (0.5 if epoch < 30 else 0)

    trials = search(curve, num_samples=80)
    assert min(trials, key=final_loss).length == EPOCHS


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_trials_that_diverge_are_dropped_and_their_region_is_avoided(bad):
    def curve(config, epoch):
        return bad if config["x"] > 0.5 else bowl(config, epoch)

    trials = search(curve, num_samples=80)
    assert all(trial.config["x"] <= 0.5 for trial in finished(trials))
    assert sum(trial.config["x"] > 0.5 for trial in trials[40:]) < 8


def test_an_early_leader_that_diverges_does_not_keep_the_others_from_finishing():
    def curve(config, epoch):
        if config["x"] > 0.8:
            return 0.01 if epoch < 3 else math.nan
        return 1 + bowl(config, epoch)

    assert any(trial.config["x"] <= 0.8 for trial in finished(search(curve, num_samples=40)))


def test_a_search_in_which_all_diverges_ends():
    assert statuses(search(lambda *_: math.nan, num_samples=20)) == {Status.TERMINATED}


def test_equal_results_do_not_all_train_to_the_end():
    count = len(finished(search(lambda *_: 1.0, num_samples=80)))
    assert 1 <= count < 20


def test_without_checkpoints_it_stops_trials_and_pauses_none():
    trials = search(num_samples=60, setting=Setting(has_checkpoints=False))
    assert {trial.attempts for trial in trials} == {1}
    assert min(trials, key=final_loss).length == EPOCHS
    assert sum("no checkpoint to pause at" in trial.reason for trial in trials) > 5


def test_it_pauses_less_once_it_has_measured_that_a_resume_is_dear():
    def resumes(resume_epochs):
        trials = search(num_samples=70, setting=Setting(resume_epochs=resume_epochs))
        return sum(trial.attempts - 1 for trial in trials)

    assert resumes(10) < resumes(0) / 2


@pytest.mark.parametrize("budget_epochs", [70, 150])
def test_with_a_time_budget_its_best_trial_is_finished_in_time(budget_epochs):
    trials = search(budget_epochs=budget_epochs)
    assert statuses(trials) == {Status.TERMINATED}
    tried = [trial for trial in trials if trial.length]
    assert len(tried) > 10
    assert min(map(final_loss, finished(trials))) < min(map(final_loss, tried)) + 0.01


def test_a_max_t_beyond_the_real_training_does_not_leave_half_the_budget_unused():
    def spent(max_t):
        trials = search(budget_epochs=400, scheduler=AutoScheduler(max_t), setting=Setting(2))
        return sum(trial.length for trial in trials)

    assert spent(4 * EPOCHS) > 0.9 * spent(EPOCHS)


def test_a_limit_on_concurrency_does_not_count_paused_trials():
    trials = search(num_samples=30, max_concurrent_trials=2)
    assert statuses(trials) == {Status.TERMINATED}
    assert len(finished(trials)) < 8


def test_the_model_learns_choices_integers_and_conditional_ranges():
    space = {
        "layers": tune.randint(1, 9),
        "optimizer": tune.choice(
            [
                {"name": "sgd", "momentum": tune.uniform(0, 1)},
                {"name": "adam", "rate": tune.loguniform(1e-5, 1)},
                {"name": "none"},
            ]
        ),
    }

    def curve(config, epoch):
        rate = config["optimizer"].get("rate")
        penalty = abs(math.log10(rate) + 3) / 5 if rate else 1
        return penalty + abs(config["layers"] - 6) / 8 + 1 / epoch

    late = [trial.config for trial in search(curve, space, num_samples=80)[40:]]
    assert sum(config["optimizer"]["name"] == "adam" for config in late) > 30
    assert statistics.median(config["layers"] for config in late) == 6


def test_each_grid_value_gets_its_samples_and_given_points_come_first():
    space = {"x": tune.grid_search([0.1, 0.3]), "y": tune.uniform(0, 1)}
    scheduler = AutoScheduler(EPOCHS, points_to_evaluate=[{"x": 0.3, "y": 0.5}])
    first, *others = search(space=space, num_samples=16, scheduler=scheduler)
    assert first.config == {"x": 0.3, "y": 0.5}
    assert sorted(trial.config["x"] for trial in others) == [0.1] * 15 + [0.3] * 15
