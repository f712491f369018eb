import re

import pytest
from cli_support import NASTY
from journals import RunBuilder

import steadytune as tune


@pytest.fixture
def build(tmp_path):
    """Writes a finished run from pairs of results and a config, and returns its path."""

    def build(name, *trials, number=1, **settings):
        settings = {"metric": "score", "mode": "max"} | settings
        builder = RunBuilder(tmp_path / name, number, **settings)
        for scores, config in trials:
            builder.trial(scores, config)
        builder.elapsed = 65.0
        builder.close()
        return tmp_path / name

    return build


def rows_of(text):
    """The cells of each line, by its first. The titles of the columns are under ""."""
    first, *others = text.splitlines()
    rows = [re.split(r"  +", line) for line in [first, *map(str.strip, filter(None, others))]]
    return {title: cells for title, *cells in rows}


def test_runs_stand_side_by_side_with_what_differs_between_their_best_configs(build, cli):
    a = build("a", ([1, 5], {"lr": 0.1, "net": {"depth": 2}, "batch": 8}), ([9, 2], {"lr": 0.2}))
    b = build("b", ([7], {"lr": 0.3, "net": {"depth": 2}, "decay": 0.0}))
    text = cli("compare", a, b)
    rows = rows_of(text)
    assert rows[""] == ["a", "b"]
    assert rows["state"] == ["finished", "finished"]
    assert rows["trials"] == ["2 terminated", "1 terminated"]
    assert rows["time"] == ["1m05s", "1m05s"]
    assert rows["training"] == ["4.0s in 4 iterations", "1.0s in 1 iteration"]
    assert rows["best score (max)"] == ["5", "7 *"]
    assert [rows["lr"], rows["batch"], rows["decay"]] == [["0.1", "0.3"], ["8", "-"], ["-", "0.0"]]
    assert text.endswith("The same in each best config: net/depth=2\n")

    document = cli("compare", a, b, "--json")
    assert document["goals"] == [{"metric": "score", "mode": "max"}]
    assert document["config_differences"] == ["lr", "batch", "decay"]
    first, second = document["experiments"]
    assert (first["iterations"], first["training_s"], first["elapsed"]) == (4, 4.0, 65.0)
    assert [each["scores"][0]["leads"] for each in (first, second)] == [False, True]
    assert second["config"] == {"lr": 0.3, "net": {"depth": 2}, "decay": 0.0}


def test_training_that_a_retry_discarded_was_spent_all_the_same(tmp_path, build, cli):
    builder = RunBuilder(tmp_path / "a", metric="score", mode="max")
    trial = builder.start(builder.create())
    builder.report(trial, {"score": 1})
    builder.fail(trial, OSError("flaky"), retry=True)
    builder.report(builder.start(trial), {"score": 1})
    rows = rows_of(cli("compare", tmp_path / "a", build("b")))
    assert rows["training"][0] == "2.0s in 2 iterations"
    assert rows["trials"][0] == "1 interrupted"


def train(config):
    noise = tune.get_context().get_repeat()
    return {"score": [1, 5, 9][config["x"]] + noise, "latency": 10 * config["x"]}


def test_each_best_is_within_its_own_constraints_and_a_mean_of_its_repeats(fit, build, cli):
    settings = {"metric": "score", "mode": "max", "constraints": ["latency <= 10"], "repeats": 2}
    limited = fit(train, {"x": tune.grid_search(range(3))}, **settings).experiment_path
    missed = build("missed", ([{"score": 9, "latency": 20}], {}), constraints=("latency <= 10",))
    text = cli("compare", limited, build("free", ([3], {"x": 0})), missed)
    rows = rows_of(text)
    assert rows["best score (max)"] == ["5.5 *", "3", "none within the constraints"]
    assert rows["the mean of"] == ["2 repeats, standard deviation 0.707", "-", "-"]
    assert rows["constraints"][0] == "latency <= 10, met by 2 of 3 configs"
    assert rows["x"] == ["1", "0", "-"]
    assert "The constraints differ" in text
    assert "The repeats differ" in text


def test_each_metric_gets_a_row_and_each_run_shows_the_config_for_its_own(build, cli):
    a = build("a", ([1], {"x": 1}))
    trials = [([{"loss": x, "score": x}], {"x": x}) for x in (2, 3)]
    b = build("b", *trials, metric="loss", mode="min")
    text = cli("compare", a, b)
    rows = rows_of(text)
    assert rows["best score (max)"] == ["1", "3 *"]
    assert rows["best loss (min)"] == ["not reported", "2"]
    assert rows["x"] == ["1", "2"]
    assert "b was not tuned to maximise score." in text
    rows = rows_of(cli("compare", a, b, "--metric", "score"))
    assert rows["x"] == ["1", "3"]
    assert "best loss (min)" not in rows


def test_several_objectives_each_get_a_row(build, cli):
    trials = [([{"score": x, "size": x}], {"x": x}) for x in (2, 3)]
    objectives = {"score": "max", "size": "min"}
    a = build("a", *trials, metric=None, mode=None, objectives=objectives)
    rows = rows_of(cli("compare", a, build("b", ([1], {"x": 1}))))
    assert rows["Pareto front"] == ["2 trials", "-"]
    assert rows["best size (min)"] == ["2", "not reported"]


def test_a_run_without_a_score_says_why(build, cli):
    paths = [build("empty"), build("nan", ([float("nan")], {})), build("good", ([1], {"x": 1}))]
    rows = rows_of(cli("compare", *paths))
    assert rows["best score (max)"] == ["no results", "none finite", "1"]
    assert rows["x"] == ["-", "-", "1"]
    empty = cli("compare", *paths, "--json")["experiments"][0]
    assert (empty["scores"], empty["config"]) == ([None], None)


def test_runs_without_a_metric_are_ranked_only_on_request(build, cli):
    paths = [build(f"e{x}", ([x], {"x": x}), metric=None, mode=None) for x in (1, 2)]
    assert "Pass --metric and --mode" in cli("compare", *paths)
    text = cli("compare", *paths, "--metric", "score", "--mode", "min")
    assert rows_of(text)["best score (min)"] == ["1 *", "2"]


def test_no_difference_is_hidden_by_rounding_or_cutting(build, cli):
    a, b = (build(f"e{x}", ([1 + x / 1e9], {"path": f"{'d' * 80}{x}"})) for x in (1, 2))
    rows = rows_of(cli("compare", a, b))
    assert rows["best score (max)"] == ["1.000000001", "1.000000002 *"]
    assert [cell[-2] for cell in rows["path"]] == ["1", "2"]


def test_users_text_stays_text(build, cli):
    a = build(NASTY, ([{NASTY: 1}], {NASTY: NASTY, f"{NASTY}2": 0}), metric=NASTY)
    text = cli("compare", a, build("b", ([1], {NASTY: NASTY})))
    assert "\x1b" not in text
    assert "\\x1b[31m" in text


def test_columns_of_one_name_are_told_apart_by_run_or_by_path(build, cli):
    a = build("one/exp", ([1], {}))
    build("one/exp", ([2], {}), number=2)
    rows = rows_of(cli("compare", a, a, "--run", 1, "--run", 2))
    assert rows[""] == ["exp, run 1", "exp, run 2"]
    assert rows["best score (max)"] == ["1", "2 *"]
    b = build("two/exp")
    assert rows_of(cli("compare", a, b, "--run", 1))[""] == [str(a), str(b)]


def test_a_bucket_is_compared_with_a_folder(build, upload, cli):
    remote = upload(build("a", ([2], {"x": 2})))
    rows = rows_of(cli("compare", remote, build("b", ([1], {"x": 1}))))
    assert rows["best score (max)"] == ["2 *", "1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "two or more"),
        (["nowhere"], "nowhere is not a steadytune experiment"),
        (["b", "--run", 1, "--run", 1, "--run", 1], "once for each of the 2 paths"),
        (["b", "--run", 2], "has no run 2"),
        (["b", "--metric", "scor"], "No trial has reported a number for 'scor'"),
        (["b", "--metric", "score"], "Pass --mode"),
        (["c", "--mode", "min"], "--mode needs --metric"),
        (["b", "--storage-option", "region=x"], "is for buckets"),
    ],
)
def test_bad_arguments_are_refused(build, cli, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    build("b", mode="min")
    build("c", metric="loss")
    assert message in cli("compare", build("a", ([1], {})), *arguments, status=2)
