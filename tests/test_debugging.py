import os
from fractions import Fraction
from pathlib import Path

import pytest
from support import report_with, run_script, state_of

import steadytune as tune


def train(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, 9):
        if (checkpoint := tune.get_checkpoint()) and config["pid"] == os.getpid():
            Path(checkpoint.path, "scribble").touch()
        Path("notes.txt").write_text("in the working folder")
        value = config["ratio"] / (4 - step)
        report_with(step, {"value": float(value), "id": tune.get_context().get_trial_id()})


def stored_bytes(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def failed(fit):
    results = fit(train, {"ratio": Fraction(6), "pid": os.getpid()})
    return tune.load(results.experiment_path)[0]


def test_a_failed_trial_raises_again_here_and_the_experiment_is_untouched(failed, tmp_path):
    before = stored_bytes(tmp_path)
    cwd = os.getcwd()
    with pytest.raises(ZeroDivisionError) as raised:
        tune.rerun(train, failed)
    frame = next(entry for entry in raised.traceback[::-1] if entry.name == "train")
    assert (frame.locals["step"], frame.locals["config"]["ratio"]) == (4, Fraction(6))
    assert (stored_bytes(tmp_path), os.getcwd()) == (before, cwd)
    assert tune.get_context().get_trial_id() is None


def test_it_starts_from_any_kept_checkpoint_or_none_and_ends_where_asked(failed):
    def steps(**options):
        results = tune.rerun(train, failed, until=3, **options)
        assert {result["id"] for result in results} == {failed.trial_id}
        return [(result["training_iteration"], result["value"]) for result in results]

    assert steps(checkpoint=None) == [(1, 2), (2, 3), (3, 6)]
    assert steps(checkpoint=failed.best_checkpoints[0][0]) == [(2, 3), (3, 6)]
    with pytest.raises(ValueError, match="has kept"):
        steps(checkpoint="best")


def test_a_class_goes_one_step_past_its_last(fit):
    class Counter(tune.Trainable):
        def setup(self, config, by):
            self.total = 0
            self.by = by

        def step(self):
            self.total += self.by
            return {"total": self.total}

        def save_checkpoint(self, checkpoint_dir):
            return {"total": self.total}

        def load_checkpoint(self, checkpoint):
            self.total = checkpoint["total"]

    counter = tune.with_parameters(Counter, by=5)
    (result,) = fit(counter, stop={"training_iteration": 2})
    assert [each["total"] for each in tune.rerun(counter, result)] == [15]


def test_breakpoint_stops_in_the_trainable(failed, tmp_path):
    source = """
        import steadytune as tune

        def train(config):
            breakpoint()
            return 0

        tune.rerun(train, tune.load("exp")[0])
    """
    (tmp_path / "keys").write_text("p config['ratio'] * 7\nc\n")
    with open(tmp_path / "keys") as keys:
        assert "(Pdb) Fraction(42, 1)" in run_script(tmp_path, source, stdin=keys)
