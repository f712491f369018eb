import pytest
from search.searchers import square, xs

import steadytune as tune
from steadytune.search import BasicVariantGenerator, Repeater
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}
SPACE = {"x": tune.uniform(0, 9)}


def define(trial):
    trial.suggest_float("x", 0, 9)
    return {"layers": 4}


class Subclass(OptunaSearch):
    def suggest(self, trial_id):
        return super().suggest(trial_id)


SEARCHES = {
    "optuna": lambda points: (OptunaSearch(points_to_evaluate=points), SPACE),
    "define": lambda points: (OptunaSearch(define, points_to_evaluate=points), {}),
    "subclass": lambda points: (Subclass(points_to_evaluate=points), SPACE),
    "hyperopt": lambda points: (HyperOptSearch(points_to_evaluate=points), SPACE),
    "repeater": lambda points: (Repeater(BasicVariantGenerator(points)), SPACE),
}


@pytest.mark.parametrize("kind", SEARCHES)
def test_each_point_is_tried_once_however_the_list_is_edited(fit, caplog, kind):
    def run(values, samples):
        search, space = SEARCHES[kind]([{"x": x} for x in values])
        return xs(fit(square, space, search_alg=search, num_samples=samples, resume=True, **GOAL))

    assert run([1.0, 2.0], samples=1) == [1, 2]
    assert run([3.0, 2.0], samples=1) == [1, 2, 3]
    *given, drawn = run([2.0, 3.0], samples=4)
    assert given == [1, 2, 3]
    assert drawn not in given
    assert not caplog.messages


def test_a_point_overrides_what_a_function_returns_and_a_misspelt_key_is_named(fit, caplog):
    search = OptunaSearch(define, points_to_evaluate=[{"x": 1.0, "layers": 2, "layrs": 3}])
    assert fit(square, search_alg=search, **GOAL)[0].config == {"x": 1.0, "layers": 2}
    overridden, unknown = caplog.messages
    assert "sets 'layers' to 2, where the space gives 4" in overridden
    assert "'layrs'" in unknown and "Did you mean 'layers'" in unknown


@pytest.mark.parametrize("kind", [BasicVariantGenerator, OptunaSearch, HyperOptSearch])
def test_a_point_outside_the_range_is_warned_about_once(fit, caplog, kind):
    search = kind(points_to_evaluate=[{"x": 20}])
    assert xs(fit(square, SPACE, search_alg=search, **GOAL)) == [20]
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(("values", "is_whole"), [([1], False), ([1, 1], False), ([2, 1], True)])
def test_points_that_leave_no_sample_for_the_grid_say_so(fit, caplog, values, is_whole):
    search = BasicVariantGenerator([{"x": x} for x in values])
    fit(square, {"x": tune.grid_search([1, 2])}, search_alg=search)
    advice = f"set num_samples={len(values) + 1}"
    assert [advice in message for message in caplog.messages] == [True] * (not is_whole)


@pytest.mark.parametrize(("second", "is_whole"), [({"x": 9}, False), ({"x": 2, "y": 7}, True)])
def test_a_point_beside_the_grid_covers_none_of_it(fit, caplog, second, is_whole):
    space = {"net": {"x": tune.grid_search([1, 2]), "y": tune.uniform(0, 1)}}
    search = BasicVariantGenerator([{"net": {"x": 1}}, {"net": second}])
    fit(lambda config: {"loss": 1}, space, search_alg=search)
    assert ("never tried" not in caplog.text) is is_whole
