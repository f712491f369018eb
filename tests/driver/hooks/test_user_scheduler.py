import json
import threading
from pathlib import Path

import pytest
from support import history, report_with, run_script, state_of

import steadytune as tune
from steadytune.controller import controller
from steadytune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

GOAL = {"metric": "score", "mode": "max"}


def count(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, 5):
        report_with(step, {"score": config.get("x", 0), "deep": {"step": step}})
        if step == config.get("fails_at"):  # A retry starts after this step.
            raise RuntimeError("a bad batch")


class Halving(TrialScheduler):
    """Pauses all at step 2, then stops the worse half: written as one would for Ray."""

    def __init__(self, population):
        self.population = population
        self.scores = {}
        self.is_decided = False

    def on_trial_result(self, tune_controller, trial, result):
        if result["deep/step"] != 2:
            return self.CONTINUE
        self.scores[trial] = result[self.metric]
        if len(self.scores) < self.population:
            return self.PAUSE
        self.is_decided = True
        for loser in sorted(self.scores, key=self.scores.get)[: self.population // 2]:
            tune_controller.stop_trial(loser)
        return self.NOOP

    def choose_trial_to_run(self, tune_controller):
        wanted = ("PENDING", "PAUSED") if self.is_decided else ("PENDING",)
        return next((t for t in tune_controller.get_trials() if t.status in wanted), None)


def test_a_ray_style_scheduler_pauses_stops_and_chooses(fit):
    space = {"x": tune.grid_search([3, 1, 4, 5, 9, 2])}
    results = fit(count, space, scheduler=Halving(6), **GOAL)
    assert [len(history(result)) for result in results] == [2, 2, 4, 4, 4, 2]
    assert results[0].reason == "stopped by Halving"


@pytest.mark.parametrize("wait_for_snapshot", [False, True])
@pytest.mark.heavy
def test_a_users_scheduler_remembers_everything_after_a_kill(tmp_path, wait_for_snapshot):
    script = f"""
        import os, sys
        import steadytune as tune
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from test_user_scheduler import GOAL, Halving, count
        from support import wait_for

        def train(config):
            if config["x"] == 4 and {wait_for_snapshot} and sys.argv[1] == "die":
                journal = os.path.join(tune.get_context().get_trial_dir(), "../runs/0001/journal")
                wait_for(lambda: '"snapshot"' in open(journal + "/00000001.jsonl").read())
            count(config)

        class Die(tune.Callback):
            def on_trial_start(self, trial, **info):
                if trial.config["x"] == 9 and sys.argv[1] == "die":
                    os.kill(os.getpid(), 9)

        tune.Tuner(
            train,
            param_space={{"x": tune.grid_search([3, 1, 4, 5, 9, 2])}},
            tune_config=tune.TuneConfig(scheduler=Halving(6), **GOAL),
            run_config=tune.RunConfig("exp", ".", resume=True, callbacks=[Die()]),
            backend=tune.LocalBackend(num_cpus=1),
        ).fit()
    """
    run_script(tmp_path, script, "die", status=-9)
    run_script(tmp_path, script, "live")
    assert [len(history(r)) for r in tune.load(tmp_path / "exp")] == [2, 2, 4, 4, 4, 2]


def test_a_users_scheduler_hears_of_adds_retries_and_ends_in_rays_order(fit):
    class Listening(FIFOScheduler):
        heard = ()

        def on_trial_add(self, tune_controller, trial):
            self.heard += ("add",)

        def on_trial_error(self, tune_controller, trial):
            self.heard += ("error",)

        def on_trial_result(self, tune_controller, trial, result):
            self.heard += (result["training_iteration"],)
            return super().on_trial_result(tune_controller, trial, result)

        def on_trial_complete(self, tune_controller, trial, result):
            self.heard += (("complete", result["training_iteration"], result["done"]),)

    scheduler = Listening()
    fit(count, {"fails_at": 1}, scheduler=scheduler, max_failures=1, stop={"deep/step": 3})
    assert scheduler.heard == ("add", 1, "error", "add", 2, ("complete", 3, True))


def test_a_resume_restores_a_schedulers_state_and_keeps_the_scripts_new_settings(fit):
    class Budget(FIFOScheduler):
        def __init__(self, steps):
            self.steps = steps
            self.spent = 0
            self.lock = threading.Lock()

        def on_trial_result(self, tune_controller, trial, result):
            self.spent += 1
            return self.STOP if self.spent >= self.steps else self.CONTINUE

    fit(count, scheduler=Budget(3), resume=True)
    second = Budget(5)
    results = fit(count, scheduler=second, resume=True, num_samples=2)
    assert ([len(history(result)) for result in results], second.spent) == ([3, 2], 5)


def test_a_schedulers_own_save_and_restore_are_used(fit):
    class Saving(FIFOScheduler):
        added = 0

        def on_trial_add(self, tune_controller, trial):
            self.added += 1

        def save(self, checkpoint_path):
            Path(checkpoint_path).write_text(json.dumps(self.added * 100))

        def restore(self, checkpoint_path):
            self.added = json.loads(Path(checkpoint_path).read_text())

    fit(count, scheduler=Saving(), resume=True)
    second = Saving()
    fit(count, scheduler=second, resume=True, num_samples=2)
    assert second.added == 101


def test_a_subclass_of_a_built_in_scheduler_can_overrule_it(fit):
    class Lenient(ASHAScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            decision = super().on_trial_result(tune_controller, trial, result)
            return self.CONTINUE if trial.config["x"] == 1 else decision

    space = {"x": tune.grid_search([9, 1, 2])}
    scheduler = Lenient(max_t=3)
    results = fit(count, space, scheduler=scheduler, max_concurrent_trials=1, **GOAL)
    assert [len(history(result)) for result in results] == [3, 3, 1]
    assert results[2].reason.startswith("stopped by ASHA")


def test_a_scheduler_that_starts_nothing_stops_the_run_with_a_reason(make_tuner, monkeypatch):
    monkeypatch.setattr(controller, "IDLE_LIMIT_S", 0.3)
    tuner = make_tuner(count, scheduler=Halving(3), num_samples=2, **GOAL)
    with pytest.raises(tune.TuneError, match="scheduler starts none of the waiting trials"):
        tuner.fit()
    assert [result.status for result in tuner.get_results()] == ["PAUSED"] * 2


def test_a_missing_answer_is_named(fit):
    class Forgetful(FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            pass

    with pytest.raises(tune.TuneError, match="returned None, not CONTINUE"):
        fit(count, scheduler=Forgetful())
