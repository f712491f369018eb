import os
from pathlib import Path

import pytest
from support import chain, checkpoint_folders, expected_digest, history

import steadytune as tune


@pytest.fixture
def events(tmp_path):
    return tmp_path / "events"


@pytest.fixture
def counter(events):
    class Counter(tune.Trainable):
        def setup(self, config, extra=None):
            self.digest = ""
            self.extra = extra
            self.note("setup")

        def step(self):
            step = self.iteration + 1
            if step == self.config.get("fail_at") and not os.path.exists("failed"):
                Path("failed").touch()
                raise RuntimeError("once")
            self.digest = chain(self.digest, step)
            return {
                "digest": self.digest,
                "extra": self.extra,
                "seen": [self.trial_id, self.config.get("x"), os.getcwd() == self.logdir],
                "done": step == self.config.get("steps", 5),
            }

        def save_checkpoint(self, checkpoint_dir):
            return {"digest": self.digest}

        def load_checkpoint(self, checkpoint):
            self.digest = checkpoint["digest"]

        def cleanup(self):
            self.note("cleanup")

        def note(self, event):
            with events.open("a") as file:
                print(event, file=file)

    return Counter


@pytest.mark.parametrize(
    ("frequency", "at_end", "saved"),
    [(0, None, [5]), (0, False, []), (2, False, [2, 4]), (2, True, [2, 4, 5]), (5, True, [5])],
)
def test_checkpoints_follow_the_frequency_and_the_end(fit, counter, frequency, at_end, saved):
    (result,) = fit(counter, checkpoint_frequency=frequency, checkpoint_at_end=at_end)
    assert history(result) == [1, 2, 3, 4, 5]
    restored = []
    for name in checkpoint_folders(result):
        instance = counter()
        instance.restore(Path(result.path, name))
        restored.append((instance.iteration, instance.digest))
    assert restored == [(step, expected_digest(step)) for step in saved]


def test_a_stopped_class_is_saved_and_cleaned_up(fit, counter, events):
    (result,) = fit(tune.with_parameters(counter, extra=9), stop={"training_iteration": 2})
    assert events.read_text().split() == ["setup", "cleanup"]
    assert history(result, "extra") == [9, 9]
    instance = counter()
    instance.restore(result.checkpoint)
    assert instance.digest == expected_digest(2)


def test_a_failed_class_cleans_up_and_continues_from_its_checkpoint(fit, counter, events):
    (result,) = fit(counter, {"fail_at": 4}, checkpoint_frequency=2, max_failures=1)
    assert history(result, "digest") == [expected_digest(step) for step in range(1, 6)]
    assert result.metrics["iterations_since_restore"] == 3
    assert events.read_text().split() == ["setup", "cleanup"] * 2


def test_reuse_resets_one_instance_for_each_trial(fit, counter, events):
    class Reusable(counter):
        def reset_config(self, new_config):
            self.digest = ""
            self.note("reset")
            return True

    space = {"x": tune.grid_search([1, 2, 3])}
    results = fit(Reusable, space, reuse_actors=True, max_concurrent_trials=1)
    assert events.read_text().split() == ["setup", "reset", "reset", "cleanup"]
    for x, result in enumerate(results, 1):
        assert result.metrics["seen"] == [result.metrics["trial_id"], x, True]
        assert (history(result), result.metrics["digest"]) == ([1, 2, 3, 4, 5], expected_digest(5))


def test_reuse_without_reset_config_makes_a_new_instance_in_the_same_process(fit, counter, events):
    first, second = fit(counter, num_samples=2, reuse_actors=True, max_concurrent_trials=1)
    assert events.read_text().split() == ["setup", "cleanup"] * 2
    assert first.metrics["pid"] == second.metrics["pid"]
    assert second.metrics["digest"] == expected_digest(5)


def test_a_class_may_ask_for_its_own_resources(fit):
    class Asking(tune.Trainable):
        @classmethod
        def default_resource_request(cls, config):
            return tune.PlacementGroupFactory([{"CPU": config["cpus"]}])

        def step(self):
            return {"cpus": self.trial_resources.head_cpus, "done": True}

    space = {"cpus": tune.grid_search([2, 3])}
    fits, too_many = fit(Asking, space)
    assert fits.metrics["cpus"] == 2
    assert "needs 3 CPU, and 2 are available" in too_many.error.summary
    overruled = fit(tune.with_resources(Asking, {"cpu": 1}), space)
    assert [result.metrics["cpus"] for result in overruled] == [1, 1]


def test_a_class_is_trained_saved_and_restored_by_hand(counter, tmp_path):
    first = tune.with_parameters(counter, extra=3)({"x": 1})
    assert [first.train()["training_iteration"] for _ in range(2)] == [1, 2]
    saved = first.save(tmp_path / "saved")
    assert (saved.metrics["extra"], saved.metrics["config"]) == (3, {"x": 1})
    second = counter()
    second.restore(saved)
    result = second.train()
    assert (result["training_iteration"], result["iterations_since_restore"]) == (3, 1)
    assert result["digest"] == expected_digest(3)


@pytest.mark.parametrize(("name", "loaded"), [(None, ""), ("", ""), ("in/save-2", "in/save-2")])
def test_a_returned_path_follows_its_folder(tmp_path, name, loaded):
    class Saver(tune.Trainable):
        def save_checkpoint(self, checkpoint_dir):
            return None if name is None else os.path.join(checkpoint_dir, name)

        def load_checkpoint(self, checkpoint):
            self.loaded = checkpoint

    saver = Saver()
    saver.save(tmp_path / "old")
    saver.restore((tmp_path / "old").rename(tmp_path / "new"))
    assert saver.loaded == str(tmp_path / "new" / loaded)


@pytest.mark.parametrize("returned", ["../outside", 3])
def test_save_checkpoint_may_not_return_anything_else(tmp_path, returned):
    class Saver(tune.Trainable):
        def save_checkpoint(self, checkpoint_dir):
            return returned

    with pytest.raises(ValueError, match="a path inside the folder"):
        Saver().save(tmp_path / "saved")
