import csv
import io

import pytest

import steadytune as tune
from steadytune.display.report.content import content_of


def train(config):
    noise = tune.get_context().get_repeat()
    return {"accuracy": [1, 0, 5, 9][config["x"]] + noise, "latency": 10 * config["x"]}


@pytest.fixture
def asked(fit):
    def run(limit=20):
        return fit(
            train,
            {"x": tune.grid_search(range(4))},
            metric=["accuracy", "latency"],
            mode=["max", "min"],
            constraints=[f"latency <= {limit}"],
            repeats=2,
        )

    return run


def test_best_and_status_show_the_front_the_limits_and_the_spread(asked, cli):
    path = asked().experiment_path
    for verb in ("best", "status"):
        text = cli(verb, path)
        assert "Pareto front: 2 configs" in text
        assert "latency <= 20" in text
        assert "the mean of 2 repeats, standard deviation 0.707" in text
        document = cli(verb, path, "--json")
        assert [member["scores"] for member in document["pareto_front"]] == [
            {"accuracy": 5.5, "latency": 20},
            {"accuracy": 1.5, "latency": 0},
        ]
        assert (document["feasible"], document["repeats"]) == (3, 2)


def test_export_says_how_each_trials_config_stands(asked, cli):
    rows = list(csv.DictReader(io.StringIO(cli("export", asked().experiment_path))))
    assert [row["trial_repeat"] for row in rows] == ["0", "1"] * 4
    assert [row["trial_feasible"] for row in rows[::2]] == ["True", "True", "True", "False"]
    assert [row["trial_on_front"] for row in rows[::2]] == ["True", "False", "True", "False"]
    assert [row["trial_mean/accuracy"] for row in rows[::2]] == ["1.5", "0.5", "5.5", "9.5"]


def test_the_report_plots_the_front(asked):
    content = content_of(asked()._view.run, None, None)["changes"]
    facts = [row["facts"] for row in content["rows"] if "point" in row]
    kinds = sorted((each["feasible"], each["on_front"]) for each in facts)
    assert kinds == [("False", "False"), ("True", "False"), ("True", "True"), ("True", "True")]
    assert content["header"]["best"]["score"] == 5.5
    assert "latency <= 20, met by 3 of 4 configs" in content["header"]["notice"]


def test_all_say_when_no_config_meets_the_constraints(asked, cli):
    results = asked(limit=-1)
    message = "No config's mean meets the constraints"
    assert results.get_pareto_front() == []
    assert message in cli("best", results.experiment_path, status=2)
    assert message in cli("status", results.experiment_path)
    assert message in content_of(results._view.run, None, None)["changes"]["header"]["notice"]
