from pathlib import Path

import pytest

import steadytune as tune

SWEEP = """
program: train.py
method: random
metrics: [{name: accuracy, goal: maximize}, {name: latency}]
parameters:
  x: {values: [1, 2, 3]}
steadytune:
  constraints: [latency <= 2]
  repeats: 2
  skip_duplicates: true
"""


@pytest.mark.heavy
def test_a_sweep_takes_the_questions(plan_of):
    Path("train.py").write_text(
        "import steadytune as tune\n"
        "x = tune.get_context().get_config()['x']\n"
        "tune.report({'accuracy': x, 'latency': x})\n"
    )
    results = plan_of(SWEEP).tuner.fit()
    assert sorted(result.config["x"] for result in results) == [1, 1, 2, 2, 3, 3]
    assert [result.config["x"] for result in results.get_pareto_front()] == [2, 1]


def test_a_bad_constraint_is_refused_with_its_line(plan_of):
    with pytest.raises(tune.TuneError, match=r"7.*must compare one metric"):
        plan_of(SWEEP.replace("<= 2", "<= fast"))
