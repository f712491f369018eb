import itertools
import random
import time
import zlib
from pathlib import Path

import pytest
from support import checkpoint_folders, history, report_with, run_script, state_of

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining
from steadytune.schedulers.mutations import Mutations

GOAL = {"metric": "score", "mode": "max"}
RATES = {"lr": tune.uniform(0, 1)}


def pbt(**settings):
    defaults = {"time_attr": "training_iteration", "hyperparam_mutations": RATES}
    return PopulationBasedTraining(**{"perturbation_interval": 2, **defaults, **settings})


def climb(config):
    """Its weights are a hash of every step and rate that led to them, a donor's included."""
    state = state_of(tune.get_checkpoint(), {"step": 0, "score": 0, "weights": 0})
    time.sleep(config.get("load_s", 0))
    if checkpoint := tune.get_checkpoint():
        assert state == state_of(checkpoint)  # a slow load still finds it there
    for step in range(state["step"] + 1, config.get("steps", 8) + 1):
        weights = zlib.crc32(f"{state['weights']}/{config['lr']}".encode())
        state = {"step": step, "score": state["score"] + config["lr"], "weights": weights}
        metrics = {**state, "time_this_iter_s": 1 + config["lr"]}
        if config.get("every", 1) and step % config.get("every", 1) == 0:
            report_with(state, metrics)
        else:
            tune.report(metrics)


def check_ancestry(results):
    """Every result follows from the one before it, or from the donor's after a clone."""
    frames = {r.metrics["trial_id"]: r.metrics_dataframe for r in results}
    for result in results:
        clones = {clone.position: clone for clone in result.lineage}
        starts = {0}
        for position, row in result.metrics_dataframe.iterrows():
            if clone := clones.get(position):
                donor = frames[clone.donor]
                starts = set(donor[donor.step == clone.donor_iteration].weights)
            lr = row["config/lr"]
            assert row.weights in {zlib.crc32(f"{start}/{lr}".encode()) for start in starts}
            assert row.step == row.training_iteration
            starts = {row.weights}


@pytest.mark.parametrize("keep", [1, 3])
def test_no_trial_finds_its_checkpoint_gone(fit, caplog, keep):
    results = fit(
        climb,
        {"steps": 25, "every": 5, "load_s": 0.05},
        scheduler=pbt(time_attr="time_total_s", perturbation_interval=6),
        backend=tune.LocalBackend(num_cpus=4),
        num_samples=10,
        num_to_keep=keep,
        **GOAL,
    )
    assert [result.status for result in results] == ["TERMINATED"] * 10
    assert not caplog.messages
    assert sum(len(result.lineage) for result in results) >= 4
    check_ancestry(results)
    best = Path(results.get_best_checkpoint().path)
    for result in results:
        named = {Path(checkpoint.path).name for checkpoint, _ in result.best_checkpoints}
        assert 1 <= len(named) <= keep
        named |= {best.name} if str(best.parent) == result.path else set()
        assert set(checkpoint_folders(result)) == named


def test_the_worst_takes_the_bests_weights_and_its_lineage_says_so(fit, tmp_path):
    scheduler = pbt(synch=True, resample_probability=0, perturbation_factors=[0.5])
    fit(climb, {"lr": tune.grid_search([0.1, 0.5, 0.8]), "steps": 3}, scheduler=scheduler, **GOAL)
    worst, middle, best = tune.load(tmp_path / "exp")
    (clone,) = worst.lineage
    assert (clone.donor, clone.donor_iteration) == (best.metrics["trial_id"], 2)
    assert (clone.position, clone.changes) == (2, {"lr": (0.8, 0.4)})
    assert history(worst, "score") == pytest.approx([0.1, 0.2, 2.0])
    assert worst.config["lr"] == 0.4
    assert worst.metrics["experiment_tag"] == "0_lr=0.1000@perturbed[lr=0.4000]"
    assert '"lr": 0.4' in Path(worst.path, "params.json").read_text()
    assert middle.lineage == best.lineage == []


KILLED_AFTER_EXPLOIT = """
    import os, sys
    import steadytune as tune
    from steadytune.storage.journal.folder import FolderJournal
    sys.path.insert(0, {tests!r})
    from test_pbt import GOAL, climb, pbt

    append = FolderJournal.append

    def dying_append(self, *entries):
        kinds = {{type(record).__name__ for entry in entries for record in entry.records}}
        is_exploit = "Cloned" in kinds
        if is_exploit and sys.argv[1] == "before":
            os.kill(os.getpid(), 9)
        append(self, *entries)
        if is_exploit and sys.argv[1] == "after":
            os.kill(os.getpid(), 9)

    FolderJournal.append = dying_append
    tune.Tuner(
        climb,
        param_space={{"lr": tune.grid_search([0.9, 0.8, 0.2, 0.1])}},
        tune_config=tune.TuneConfig(scheduler=pbt(), **GOAL),
        run_config=tune.RunConfig(
            "exp", ".", resume=True, checkpoint_config=tune.CheckpointConfig(num_to_keep=1)
        ),
    ).fit()
"""


@pytest.mark.parametrize(("moment", "clones"), [("before", 0), ("after", 1)])
@pytest.mark.heavy
def test_an_exploit_gives_the_weights_and_the_config_or_neither(tmp_path, moment, clones):
    script = KILLED_AFTER_EXPLOIT.format(tests=str(Path(__file__).parent))
    run_script(tmp_path, script, moment, status=-9)
    killed = tune.load(tmp_path / "exp")
    assert sum(len(result.lineage) for result in killed) == clones
    assert sum(r.config["lr"] not in (0.9, 0.8, 0.2, 0.1) for r in killed) == clones
    run_script(tmp_path, script, "never")
    results = tune.load(tmp_path / "exp")
    assert all(
        r.lineage[: len(k.lineage)] == k.lineage for r, k in zip(results, killed, strict=True)
    )
    check_ancestry(results)


def test_a_synchronous_population_outlives_an_early_return_and_a_failure(fit):
    def train(config):
        number = int(tune.get_context().get_trial_id()[-5:])
        climb({**config, "steps": {0: 1, 1: 5}.get(number, 10)})
        assert number != 1

    scheduler = pbt(synch=True, burn_in_period=4)
    results = fit(train, scheduler=scheduler, num_samples=6, max_failures=1, seed=0, **GOAL)
    assert [result.status for result in results] == ["TERMINATED", "ERROR"] + ["TERMINATED"] * 4
    assert [result.metrics["step"] for result in results[2:]] == [10] * 4
    assert {c.donor_iteration for result in results for c in result.lineage} <= {4, 6, 8, 10}
    check_ancestry(results)


@pytest.mark.parametrize("synch", [False, True])
def test_pauses_and_clones_wait_for_a_checkpoint(fit, caplog, synch):
    space = {"lr": tune.grid_search([0.9, 0.8, 0.2, 0.1]), "steps": 17, "every": 5}
    results = fit(climb, space, scheduler=pbt(synch=synch), **GOAL)
    clones = [(result, clone) for result in results for clone in result.lineage]
    assert clones and not caplog.messages
    for result, clone in clones:
        assert clone.donor_iteration % 5 == history(result)[clone.position - 1] % 5 == 0
    check_ancestry(results)


@pytest.mark.parametrize("synch", [False, True])
def test_without_checkpoints_there_is_one_clear_message(fit, caplog, synch):
    results = fit(climb, {"every": 0}, scheduler=pbt(synch=synch), num_samples=4, **GOAL)
    assert [history(result) for result in results] == [list(range(1, 9))] * 4
    (message,) = caplog.messages
    assert "has saved none" in message and "checkpoint= to report" in message


def walk(spec, config, rounds=200, resample=0.0):
    mutations = Mutations(spec, resample, (1.2, 0.8))
    rng = random.Random(0)
    return [config := mutations.explore(config, rng) for _ in range(rounds)]


@pytest.mark.parametrize("resample", [0, 0.25])
def test_mutated_values_keep_their_type_and_range(resample):
    spec = {"n": tune.randint(1, 9), "p": tune.uniform(0, 1), "q": tune.quniform(0, 1, 0.25)}
    configs = walk(spec, {"n": 1, "p": 0.9, "q": 0.0}, resample=resample)
    assert {type(config["n"]) for config in configs} == {int}
    assert {config["n"] for config in configs} == set(range(1, 9))
    assert all(type(config["p"]) is float and 0 <= config["p"] <= 1 for config in configs)
    assert {config["q"] for config in configs} == {0, 0.25, 0.5, 0.75, 1}


def test_mutated_values_keep_their_type_and_range_through_a_real_run(fit):
    class Member(tune.Trainable):
        def step(self):
            return {"score": (self.iteration + int(self.trial_id[-1])) % 2}

        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, checkpoint):
            pass

        def reset_config(self, new_config):
            return True

    spec = {"n": tune.randint(1, 9), "p": tune.uniform(0, 1)}
    scheduler = pbt(
        perturbation_interval=1, hyperparam_mutations=spec, resample_probability=0, synch=True
    )
    settings = {"num_samples": 2, "reuse_actors": True, "num_to_keep": 1, "seed": 0, **GOAL}
    stop = {"training_iteration": 61}
    results = fit(Member, {"n": 1, "p": 0.9}, scheduler=scheduler, stop=stop, **settings)
    assert sum(len(result.lineage) for result in results) == 60
    counts = history(results[0], "config/n")
    shares = history(results[0], "config/p")
    assert {type(n) for n in counts} == {int} and 1 == min(counts) < max(counts) <= 8
    assert 0 <= min(shares) < max(shares) <= 1


def test_lists_move_one_place_and_nested_keys_and_functions_mutate():
    spec = {
        "opt": {"kind": [min, max, sum], "decay": lambda: 0.5},
        "size": tune.choice([8, 16, 32]),
    }
    configs = walk(spec, {"opt": {"kind": min, "decay": 1.0, "kept": 1}, "size": 8}, rounds=30)
    assert configs[0]["opt"]["decay"] in (1.2, 0.8) and configs[0]["size"] in (8, 16)
    places = [[min, max, sum].index(config["opt"]["kind"]) for config in configs]
    assert set(places) == {0, 1, 2}
    assert all(abs(a - b) <= 1 for a, b in itertools.pairwise(places))
    assert {config["opt"]["kept"] for config in configs} == {1}


def test_custom_explore_fn_has_the_last_word(fit):
    def explore(config):
        return {**config, "lr": 0.25, "kind": dict}

    scheduler = pbt(synch=True, custom_explore_fn=explore)
    results = fit(
        climb, {"lr": tune.grid_search([0.1, 0.9]), "steps": 3}, scheduler=scheduler, **GOAL
    )
    assert results[0].config == {"lr": 0.25, "steps": 3, "kind": dict}
    with pytest.raises(tune.TuneError, match="custom_explore_fn must return the new config"):
        fit(climb, scheduler=pbt(synch=True, custom_explore_fn=print), num_samples=2, **GOAL)


def test_a_clones_resources_follow_its_config(fit):
    def train(config):
        climb(config)
        return {"score": 0, "cpus": tune.get_context().get_trial_resources().head_cpus}

    trainable = tune.with_resources(train, lambda config: {"cpu": 1 + (config["lr"] > 0.5)})
    scheduler = pbt(synch=True, resample_probability=0)
    space = {"lr": tune.grid_search([0.1, 0.9]), "steps": 3}
    assert [r.metrics["cpus"] for r in fit(trainable, space, scheduler=scheduler, **GOAL)] == [2, 2]


def test_a_limit_that_shrinks_the_population_is_warned_about(fit, caplog):
    fit(climb, {"steps": 1}, scheduler=pbt(), num_samples=3, max_concurrent_trials=2, **GOAL)
    (warning,) = caplog.messages
    assert "compares only 2 at a time" in warning


def test_what_pbt_cannot_do_is_refused_up_front(make_tuner):
    with pytest.raises(ValueError, match="sample_from"):
        pbt(hyperparam_mutations={"lr": tune.sample_from(lambda: 1)})
    with pytest.raises(ValueError, match="max_concurrent_trials"):
        make_tuner(climb, scheduler=pbt(), num_samples=-1, **GOAL)
