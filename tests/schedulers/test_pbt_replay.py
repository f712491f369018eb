import json
import zlib

import pytest
from support import history, replay_of, report_with, state_of

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining, PopulationBasedTrainingReplay


def wander(config):
    """Its weights are a hash of every rate that led to them, and so is its score."""
    step, weights = state_of(tune.get_checkpoint(), (0, 0))
    while step < 8:
        step += 1
        weights = zlib.crc32(f"{weights}/{config['lr']}".encode())
        metrics = {"weights": weights, "lr": config["lr"]}
        if step % config.get("every", 1):
            tune.report(metrics)
        else:
            report_with((step, weights), metrics)


@pytest.mark.parametrize("synch", [False, True])
def test_a_replay_ends_with_the_weights_of_the_trial(fit, synch):
    pbt = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"lr": tune.uniform(0, 1)},
        quantile_fraction=0.5,
        log_config=False,
        synch=synch,
    )
    results = fit(
        wander, scheduler=pbt, num_samples=4, metric="weights", mode="max", seed=1, num_to_keep=1
    )
    changes = []
    for number, result in enumerate(results):
        replay = PopulationBasedTrainingReplay(result.path if number % 2 else result)
        (again,) = fit(wander, name=f"replay{number}", scheduler=replay, num_to_keep=1)
        assert again.metrics["weights"] == result.metrics["weights"]
        changes.append(len(again.lineage))
    assert max(changes) >= (2 if synch else 1)


def test_a_policy_file_is_followed_back_through_its_donors(fit, tmp_path, caplog):
    lines = [
        ["c", "d", 1, 1, {"lr": 8}, {"lr": 9}],  # the next clone does not descend from this one
        ["b", "a", 3, 2, {"lr": 1}, {"lr": 2}],
        ["c", "b", 4, 5, {"lr": 2}, {"lr": 3}],
    ]
    file = tmp_path / "pbt_policy_c.txt"
    file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    replay = tune.create_scheduler("pbt_replay", policy_file=file)
    (result,) = fit(wander, {"lr": tune.uniform(10, 20)}, scheduler=replay)
    assert history(result, "lr") == [1, 1, 2, 2, 2, 3, 3, 3]
    assert result.metrics["experiment_tag"].startswith("0_lr=1@")
    assert "sets 'lr', in place of param_space" in caplog.text


def test_a_change_waits_for_a_checkpoint(fit):
    replay = replay_of({"lr": 1}, {1: {"lr": 2}, 2: {"lr": 3}, 4: {"lr": 4}})
    (result,) = fit(wander, {"every": 3}, scheduler=replay)
    assert history(result, "lr") == [1, 1, 1, 3, 3, 3, 4, 4]


def test_objects_come_from_param_space_when_a_folder_is_replayed(fit):
    (result,) = fit(wander, {"lr": 1, "model": {"kind": json.JSONDecoder}})
    replay = PopulationBasedTrainingReplay(result.path)
    with pytest.raises(tune.TuneError, match="Give it in param_space"):
        fit(wander, name="without", scheduler=replay)
    (again,) = fit(wander, {"model": {"kind": json.JSONDecoder}}, name="with", scheduler=replay)
    assert again.config == result.config


@pytest.mark.parametrize("content", ["{", "3", "[1, 2]", '["a", "b", 1, "x", {}, {}]', None])
def test_what_is_no_policy_is_refused(tmp_path, content):
    file = tmp_path / "policy.txt"
    if content:
        file.write_text(content)
    with pytest.raises(ValueError, match=r"not a PBT policy file|no policy to replay"):
        PopulationBasedTrainingReplay(file)
