"""Hugging Face's Trainer. An interrupted trial must end as a Trainer alone does."""

import json
import os
import sys
from pathlib import Path

import pytest
from killing import kill_and_resume
from support import history, start_script

import steadytune as tune

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "score", "save_steps": 2}
STEPS = [2, 4, 6, 7]
# By name: a config, the steps that are reported, and the steps that are trained.
CASES = {
    "default": ({"crash_at": 3}, STEPS, [1, 2, 3, 3, 4, 5, 6, 7]),
    "no_saves": ({"crash_at": 7, "args": {"save_strategy": "no"}}, STEPS, [*range(1, 8), 7]),
    "epochs": ({"crash_at": 6, "args": {"eval_strategy": "epoch"}}, [5, 7], [*range(1, 7), 6, 7]),
    "only_model": (
        {"crash_at": 5, "args": {"save_only_model": True, "save_steps": 3}},
        STEPS,
        None,
    ),
    "two_sets": ({"crash_at": 5, "datasets": True, "evaluates": True}, [0, *STEPS, 7], None),
    "before_a_step": ({"crash_at": 1, "args": {"eval_on_start": True}}, [0, *STEPS], None),
    "best_is_older": ({"crash_at": 5, "args": BEST | {"save_total_limit": 1}}, STEPS, None),
    "best_is_latest": ({"crash_at": 3, "args": BEST | {"save_strategy": "best"}}, STEPS, None),
    "finished": ({"crash_at": "trained", "args": BEST}, STEPS, [*range(1, 8)]),
    "evaluated": ({"crash_at": "evaluated", "evaluates": True, "args": BEST}, [0, *STEPS, 7], None),
    "patience": (
        {"crash_at": 5, "patience": 2, "args": BEST | {"eval_on_start": True}},
        [0, 2, 4, 6],
        None,
    ),
    "stopped_early": ({"crash_at": "trained", "patience": 1, "args": BEST}, [2, 4], [1, 2, 3, 4]),
    "plateau": (
        {
            "crash_at": 5,
            "args": {
                "lr_scheduler_type": "reduce_lr_on_plateau",
                "lr_scheduler_kwargs": {"patience": 0, "mode": "max"},
                "metric_for_best_model": "score",
            },
        },
        STEPS,
        None,
    ),
}

SEARCHES = """
import json
from pathlib import Path
import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining
from tiny_trainer import train

HERE = Path.cwd()
CASES = json.loads(Path("cases.json").read_text())

def fit(name, trainable, space, tuning=None, **settings):
    run = tune.RunConfig(name=name, storage_path=".", verbose=0, **settings)
    tune.Tuner(trainable, param_space=space, tune_config=tuning, run_config=run).fit()

def trial(config):
    train(config)

def with_rate(config):
    arguments = {"learning_rate": config["lr"], "lr_scheduler_type": "constant", "logging_steps": 1}
    train({"notes": "notes", "args": arguments, "metrics": {"loss": "eval_loss", "at": "step"}})

configs = [config | {"notes": str(HERE / name)} for name, config in CASES.items()]
configs += [
    {"notes": str(HERE / "forgets"), "forgets": True, "crash_at": 3},
    {"notes": str(HERE / "typo"), "metrics": "eval_los"},
]
retry = tune.FailureConfig(max_failures=1)
fit("cases", trial, tune.grid_search(configs), failure_config=retry)
stopped = {"notes": str(HERE / "stopped"), "args": CASES["finished"]["args"]}
fit("stop", trial, stopped, stop={"step": 4})
mutations = {"lr": tune.uniform(0.001, 0.1)}
pbt = PopulationBasedTraining(
    "training_iteration", "loss", "min", 1, hyperparam_mutations=mutations, synch=True
)
rates = {"lr": tune.grid_search([0.002, 0.02])}
fit("pbt", with_rate, rates, tune.TuneConfig(scheduler=pbt), stop={"training_iteration": 2})
for name, config in CASES.items():
    train(config | {"notes": str(HERE / f"{name}-alone"), "crash_at": None})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All searches with a function run in one script, since importing transformers is slow."""
    folder = tmp_path_factory.mktemp("transformers")
    (folder / "cases.json").write_text(json.dumps({name: CASES[name][0] for name in CASES}))
    env = {"PYTHONPATH": f"{HERE}{os.pathsep}{HERE.parent}"}
    with start_script(folder, SEARCHES, env=env) as process:
        try:
            output, _ = process.communicate(timeout=500)
        finally:
            process.kill()
    assert process.returncode == 0, output
    return folder


def result_of(folder, name):
    [result] = [r for r in tune.load(folder / "cases") if r.config["notes"] == str(folder / name)]
    return result


def trained_steps(notes):
    return [int(line) for line in (notes / "steps").read_text().split()]


def state_in(checkpoint):
    with checkpoint.as_directory() as path:  # which verifies that nothing has changed it
        return json.loads(Path(path, "trainer_state.json").read_text())


def assert_no_second_copy(result, output_dir):
    kept = {Path(checkpoint.path) for checkpoint, _ in result.best_checkpoints}
    saved = {path.parent for path in Path(result.path).rglob("trainer_state.json")}
    # For `load_best_model_at_end`, a checkpoint holds the weights of an earlier, better one.
    assert saved - {folder / "best_model" for folder in kept} == kept
    assert not list(Path(result.path).glob("*.part"))
    assert not list(output_dir.glob("checkpoint-*"))


@pytest.mark.parametrize("name", CASES)
def test_a_trial_that_crashes_ends_as_a_trainer_alone_does(folder, name):
    config, reported, trained = CASES[name]
    result = result_of(folder, name)
    assert not result.error
    assert (folder / name / "crashed").exists()
    assert history(result, "step") == reported
    assert (folder / name / "weights").read_text() == (folder / f"{name}-alone/weights").read_text()
    if trained:
        assert trained_steps(folder / name) == trained
    saved = [(state_in(c)["global_step"], m["step"]) for c, m in result.best_checkpoints]
    with_checkpoints = reported[1:] if config.get("evaluates") else reported
    assert sorted(saved) == [(step, step) for step in with_checkpoints]
    assert_no_second_copy(result, folder / name / "out")


def test_several_datasets_make_one_result(folder):
    frame = result_of(folder, "two_sets").metrics_dataframe
    assert frame[["eval_a_loss", "eval_b_loss"]].notna().all(axis=None)


def test_what_other_callbacks_save_is_in_the_checkpoint(folder):
    assert Path(result_of(folder, "default").checkpoint.path, "extra").exists()


def test_alone_the_trainer_saves_as_it_was_told(folder):
    saved = sorted(os.listdir(folder / "only_model-alone" / "out"))
    assert saved == ["checkpoint-3", "checkpoint-6", "checkpoint-7"]


def test_a_stop_leaves_no_copy(folder):
    [result] = tune.load(folder / "stop")
    assert (result.status, history(result, "step")) == ("TERMINATED", [2, 4])
    assert_no_second_copy(result, folder / "stopped" / "out")


def test_mistakes_are_named(folder):
    assert "Did you mean 'eval_loss'" in result_of(folder, "typo").error.summary
    assert not list(Path(result_of(folder, "typo").path).glob("checkpoint_*"))
    for name, warning in [("forgets", "starts without it"), ("only_model", "does not apply")]:
        assert warning in Path(result_of(folder, name).path, "output.log").read_text()


def test_a_clone_trains_with_its_new_learning_rate(folder):
    results = tune.load(folder / "pbt")
    assert any(result.lineage for result in results)
    for result in results:
        assert history(result, "at")[-1] == 4
        logged = [entry for entry in state_in(result.checkpoint)["log_history"] if "loss" in entry]
        assert logged[-1]["learning_rate"] == pytest.approx(result.config["lr"])
        assert_no_second_copy(result, Path(result.path, "files", "notes", "out"))


KILLED = """
from tiny_trainer import train

def trial(config):
    train(config | {"driver": DRIVER})

search(trial, {"notes": str(HERE / "notes"), "kill_at": 5, "args": %r})
"""


def test_a_killed_search_redoes_no_checkpointed_step(folder, tmp_path):
    [result], _ = kill_and_resume(tmp_path, KILLED % BEST)
    assert history(result, "step") == STEPS
    assert trained_steps(tmp_path / "notes") == [1, 2, 3, 4, 5, 5, 6, 7]
    alone = folder / "finished-alone"
    assert (tmp_path / "notes/weights").read_text() == (alone / "weights").read_text()
    assert_no_second_copy(result, tmp_path / "notes" / "out")


IN_TWO_STAGES = """
import steadytune as tune
from tiny_trainer import train

config = tune.get_context().get_config()
train(config | {"leave_at": 4})
train(config)
train(config | {"notes": config["notes"] + "-at-once", "forgets": True})
"""


def test_a_rank_continues_exactly_from_a_checkpoint_of_the_same_attempt(fit, tmp_path):
    env = {"RANK": 0, "PYTHONPATH": f"{HERE}{os.pathsep}{HERE.parent}"}
    command = tune.Command([sys.executable, "-c", IN_TWO_STAGES], env=env)
    results = fit(command, {"notes": str(tmp_path / "notes")})
    assert not results.errors
    assert trained_steps(tmp_path / "notes") == [*range(1, 8)]
    at_once = tmp_path / "notes-at-once"
    assert (tmp_path / "notes/weights").read_text() == (at_once / "weights").read_text()


def test_two_ranks_of_concurrent_commands_share_an_output_dir(fit, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = tune.Command(
        [*launch, str(HERE / "tiny_trainer.py")], env={"PYTHONPATH": str(HERE.parent)}
    )
    shared = tmp_path / "out"
    (shared / "checkpoint-1").mkdir(parents=True)
    arguments = BEST | {"output_dir": str(shared), "save_total_limit": 1}
    arguments |= {"greater_is_better": False}  # the last is best
    configs = [
        {"notes": str(tmp_path / name), "args": arguments, "crash_at": step}
        for name, step in [("calm", None), ("crashed", 5)]
    ]
    results = fit(command, tune.grid_search(configs), max_failures=1)
    assert not results.errors
    assert (tmp_path / "calm/weights").read_text() == (tmp_path / "crashed/weights").read_text()
    assert trained_steps(tmp_path / "crashed") == [1, 2, 3, 4, 5, 5, 6, 7]
    (shared / "checkpoint-1").rmdir()  # which is none of theirs to delete
    for result in results:
        assert history(result, "step") == STEPS
        assert len(list(Path(result.path).glob("checkpoint_*/rng_state_[01].pth"))) == 8
        assert_no_second_copy(result, shared)
