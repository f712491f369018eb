"""OmegaConf configs as spaces, written as Hydra's users write them."""

import dataclasses
from typing import Any

import pytest
from omegaconf import OmegaConf

import steadytune as tune
from steadytune.space.compiled import Space
from steadytune.space.mappings import plain_space

YAML = """
twice: ${times:${lr},2}
lr: ${between:1,2}
seed: 7
model:
  depth: {grid_search: [2, "${seed}"]}
  sizes: ["${..depth}", "${seed}"]
optimizer: {grid_search: [{name: sgd}]}
tag: ${optimizer.name}_${model.depth}
folder: runs/${tag}
twin: ${model}
selected: ${oc.select:model.depth,0}
literal: \\${seed}
"""


@pytest.fixture(autouse=True)
def resolvers():
    OmegaConf.register_new_resolver("between", tune.uniform)
    OmegaConf.register_new_resolver("times", lambda a, b: a * b)
    yield
    OmegaConf.clear_resolvers()


def configs_of(space):
    compiled = Space(plain_space(space))
    points = range(compiled.size)
    return [next(compiled.variants(n, lambda _, d: d.sample(), "")).config for n in points]


def test_interpolations_follow_the_searched_values():
    cfg = OmegaConf.create(YAML)
    OmegaConf.set_struct(cfg, True)
    OmegaConf.set_readonly(cfg, True)
    for config, depth in zip(configs_of(cfg), (2, 7), strict=True):
        model = {"depth": depth, "sizes": [depth, 7]}
        assert config == {
            "twice": 2 * config["lr"],
            "lr": pytest.approx(1.5, abs=0.5),
            "seed": 7,
            "model": model,
            "optimizer": {"name": "sgd"},
            "tag": f"sgd_{depth}",
            "folder": f"runs/sgd_{depth}",
            "twin": model,
            "selected": depth,
            "literal": "${seed}",
        }
        assert type(config["twin"]) is dict
    assert OmegaConf.to_container(cfg) == OmegaConf.to_container(OmegaConf.create(YAML))


def test_a_part_of_a_config_with_objects_may_lie_within_a_space():
    part = {"lr": tune.uniform(0, 1), "tag": "${name}-${.lr}", "kind": int}
    cfg = OmegaConf.create({"name": "a", "part": part}, flags={"allow_objects": True})
    [config] = configs_of({"parts": [cfg.part]})
    [drawn] = config["parts"]
    assert drawn == {"lr": drawn["lr"], "tag": f"a-{drawn['lr']}", "kind": int}


def test_a_structured_config_is_searched():
    @dataclasses.dataclass
    class Settings:
        depth: Any = None
        width: float = "${depth}"

    cfg = OmegaConf.structured(Settings(depth=tune.grid_search([2])))
    assert repr(configs_of(cfg)) == "[{'depth': 2, 'width': 2.0}]"


def test_a_missing_value_is_warned_of(caplog):
    assert configs_of(OmegaConf.create({"data": {"path": "???"}})) == [{"data": {"path": "???"}}]
    assert "'data/path' is '???'" in caplog.text


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"tag": "run_${depth}"}, "'tag' refers to a searched value outside"),
        ({"tag": "${lr}"}, "'tag' refers to a searched value outside"),
        ({"tag": {"grid_search": ["${depth}"]}}, "The grid of 'tag' has"),
        ({"tag": "${dept}"}, "'dept' not found"),
    ],
)
def test_an_interpolation_that_cannot_be_resolved_is_refused(part, message):
    cfg = OmegaConf.create({"depth": tune.grid_search([2]), "lr": "${between:0,1}", "part": part})
    with pytest.raises(ValueError, match=message):
        plain_space(cfg.part)


def test_a_search_of_a_config_is_extended_and_restored(fit, tmp_path, caplog):
    def train(config):
        return {"lr": OmegaConf.create(config).lr}

    first = fit(train, OmegaConf.create(YAML), resume=True)
    results = fit(train, OmegaConf.create(YAML), resume=True, num_samples=2)
    assert [r.config for r in results][:2] == [r.config for r in first]
    assert [r.config["tag"] for r in results] == ["sgd_2", "sgd_7"] * 2
    assert all(r.config["twice"] == 2 * r.metrics["lr"] for r in results)
    assert len(tune.Tuner.restore(str(tmp_path / "exp"), train).fit()) == 4
    assert not caplog.messages
