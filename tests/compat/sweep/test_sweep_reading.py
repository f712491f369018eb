"""Sweep files as people write and save them, and bad ones."""

import math
import sys
from pathlib import Path

import pytest

import steadytune as tune
from steadytune.compat.sweep import document

HEAD = "program: train.py\nmethod: grid\n"
ONE = "parameters: {x: {value: 1}}\n"
CLEAN = """\
# Größe der Schritte, 学习率
program: train.py
method: grid
parameters:
  lr:
    values: [1e-3, 0.1]  # pas trop grand, s'il vous plaît
  note:
    value: "naïve café"
command:
  - ${interpreter}
  - ${program}
  - ${args}
"""


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "  \n").encode(),
        CLEAN.replace("\n", "\t\n").encode(),
        CLEAN.replace("\n", "\n\n").encode(),
        CLEAN.replace(": ", ":\t").encode(),
        CLEAN.replace("  ", "    ").encode(),
        f"---\n{CLEAN}...\n---\n".encode(),
    ],
    ids=range(13),
)
def test_a_file_gives_the_same_trials_however_it_was_saved(plan_of, data):
    assert plan_of(data).first_commands(5) == [
        [sys.executable, "train.py", f"--lr={lr}", "--note=naïve café"] for lr in (0.001, 0.1)
    ]


@pytest.mark.parametrize(
    ("written", "value", "has_note"),
    [
        ("1e-6", 1e-6, False),
        ("-2.5E3", -2500.0, False),
        (".5", 0.5, False),
        ("-.inf", -math.inf, False),
        ("1_000", 1000, False),
        ("0x10", 16, False),
        ("010", 10, True),
        ("no", False, True),
        ("[yes, no]", [True, False], True),
        ("[no, fp16]", ["no", "fp16"], False),
        ("[True, False]", [True, False], False),
        ("None", None, False),
        ("", None, False),
        ("none", "none", False),
        ("1:30", "1:30", False),
        ("2024-01-31", "2024-01-31", False),
        ("2024_01_31", "2024_01_31", False),
        ("['1e-6', \"None\", 'no', !!str 5]", ["1e-6", "None", "no", "5"], False),
        ("{on: 1, 2: [[3]]}", {"on": 1, "2": [[3]]}, False),
        ("9" * 5000, "9" * 5000, False),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_value_is_read_as_its_writer_meant(plan_of, written, value, has_note):
    plan = plan_of(f"{HEAD}parameters:\n  x:\n    value: {written}\n")
    assert repr(plan.space) == repr({"x": value})
    assert bool(plan.notes) == has_note


def test_anchors_and_merge_keys_work(plan_of):
    plan = plan_of(
        HEAD + "small: &small {min: 1, max: 2}\nwide: &wide {min: 0, max: 9}\nparameters:\n"
        "  a: *small\n  b: {max: 3, <<: *small}\n  c: {<<: [*wide, *small]}\n"
    )
    grids = {name: list(grid["grid_search"]) for name, grid in plan.space.items()}
    assert grids == {"a": [1, 2], "b": [1, 2, 3], "c": list(range(10))}


def test_items_of_a_command_stay_as_they_were_written(plan_of):
    plan = plan_of(HEAD + ONE + "command: [sh, '${program}', 1e-3, 010, no, '${args_no_hyphens}']")
    assert plan.first_commands(1) == [["sh", "train.py", "1e-3", "010", "no", "x=1"]]


def test_a_command_may_be_one_string_and_need_no_program(plan_of):
    plan = plan_of("method: grid\n" + ONE + "command: ${interpreter} -m a.b 'c d' ${args}")
    assert plan.first_commands(1) == [[sys.executable, "-m", "a.b", "c d", "--x=1"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("metric: {name: a, goal: maximum}", "'maximum' is read as 'maximize'"),
        ("metric: {name: a, impute: best}", "'impute' is not used"),
        ("metric: {name: a, impute_while_running: best}", "'impute_while_running' is not used"),
        ("metrics: [{name: a}, {name: b}]", "ranked by the first"),
        ("job: team/job:latest", "'job' is for W&B's own launcher"),
        ("controller: {type: local}", "'controller' is for W&B's own launcher"),
    ],
)
def test_a_key_that_is_not_honoured_as_written_gets_a_note(plan_of, text, words):
    (note,) = plan_of(HEAD + ONE + text).notes
    assert note.startswith("sweep.yaml, line 4: ")
    assert words in note


def bomb(first, pattern):
    lines = [f"a{n}: &a{n} " + pattern.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 30)]
    return "\n".join([f"a0: &a0 {first}", *lines])


def parameter(text):
    return f"program: train.py\nmethod: random\nparameters:\n  x:\n    {text}\n"


def section(text):
    return f"{HEAD}{ONE}metric: {{name: loss}}\nsteadytune:\n  seed: 1\n  {text}\n"


BAD = [
    ("", 1, "empty"),
    ("- a\n- b", 1, "is a mapping"),
    (HEAD, 1, "needs 'parameters'"),
    ("method: grid\n" + ONE, 1, "needs 'program'"),
    (HEAD + "paramters: {}", 3, "Did you mean 'parameters'"),
    ("program: train.py\nmethod: baysian\n" + ONE, 2, "Did you mean 'bayes'"),
    ("program: train.py\nmethod: bayes\n" + ONE, 2, "needs a metric"),
    ("program: train.py\nmethod: custom\n" + ONE, 2, "controller"),
    (HEAD + ONE + "method: random", 4, "duplicate of the key on line 2"),
    (HEAD + "parameters:\n\tx: {value: 1}", 4, "indented with a tab"),
    (HEAD + "parameters:\n\u00a0\u00a0x: {value: 1}", 4, "non-breaking"),
    (HEAD + "parameters:\n  x:\n    value:\u00a01", 5, "non-breaking"),
    (parameter("values: [\u201cadam\u201d]"), 5, "curly quotes"),
    (parameter("values: [\u22121, 1]"), 5, "typographic dash"),
    (parameter("values:\n    - a\n      - b"), 6, "same indentation"),
    (parameter("values: [1, 2\n  y: {value: 1}"), 6, "begins on line 5"),
    (parameter("value: !!python/object/apply:os.getcwd []"), 5, "tag"),
    (parameter("value: &a [1, *a]"), 5, "recursive"),
    (parameter("value: *b"), 5, "No anchor"),
    (parameter("value: " + "[" * 100_000), 5, "deeper than the limit of 32"),
    (parameter("value: {grid_search: [1]}"), 5, "reserved"),
    ((HEAD + "# café\n" + ONE).encode("cp1252"), 3, "Save it as UTF-8"),
    (HEAD + ONE + "---\n" + HEAD, 4, "second document"),
    (bomb("[1, 2]", "[{}]"), 6, "aliases written out"),
    (bomb("{k: 1}", "{{<<: [{}]}}"), 6, "aliases written out"),
    (bomb("x" * 100_000, "[{}]"), 3, "aliases written out"),
    ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)), 32, "deeper"),
    (parameter("valeus: [1]"), 5, "Did you mean 'values'"),
    (parameter("distribution: loguniform"), 5, "Did you mean 'log_uniform'"),
    (parameter("values: []"), 5, "no values"),
    (parameter("values: 1, 2"), 5, "must be a list"),
    (parameter("[1, 2]"), 4, "under `values:`"),
    (parameter("min: 1"), 4, "needs 'max'"),
    (parameter("min: 2\n    max: 1"), 5, "above its max"),
    (parameter("min: 0\n    max: 0,5"), 6, "without a comma"),
    (parameter("{value: 1, values: [1]}"), 5, "both"),
    (parameter("{distribution: int_uniform, min: 0.5, max: 2}"), 5, "whole number"),
    (parameter("{distribution: log_uniform_values, min: 0, max: 2}"), 5, "above 0"),
    (parameter("{distribution: log_uniform, min: 32, max: 1024}"), 4, "'log_uniform_values'"),
    (parameter("{distribution: q_uniform, min: 0, max: 2, q: 0}"), 5, "above 0"),
    (parameter("{values: [1, 2], probabilities: [1]}"), 5, "1 probabilities for 2"),
    (parameter("{values: [1, 2], probabilities: [1, 1]}"), 5, "add up to 1"),
    (HEAD + "parameters:\n  x: {min: 0.1, max: 1}", 4, "A grid cannot list"),
    (HEAD + "parameters:\n  x: {min: 0, max: 1, q: 1e-9}", 4, "more than 100,000"),
    (HEAD + ONE + "metric:\n  name: a\n  goal: maximze", 6, "Did you mean 'maximize'"),
    (HEAD + ONE + "run_cap: 0", 4, "above 0"),
    (HEAD + ONE + "early_terminate: {type: hyperband, min_iter: 1}", 4, "needs a metric"),
    (HEAD + ONE + "metric: a\nearly_terminate: {type: hyperband, max_iter: 9}", 5, "'s'"),
    (HEAD + ONE + "command:\n- ${env}\n- ${interpereter}", 6, "Did you mean ${interpreter}"),
    (HEAD + ONE + "command: [${env}, ${program}]", 4, "each macro in quotes"),
    (HEAD + ONE + "command:\n- sh\n- ${config.xx}", 6, "Did you mean 'x'"),
    (HEAD + ONE + "command:\n- echo\n- ${envvar:NO_SUCH_THING}", 6, "NO_SUCH_THING is not set"),
    (HEAD + ONE + "command:\n- ${env}\n- pyhton3\n- ${program}", 6, "no program 'pyhton3'"),
    (HEAD + ONE + "command:\n- ./train.py", 5, "not executable"),
    (HEAD + ONE + "command:\n- python3\n- trian.py", 6, "Did you mean 'train.py'"),
    ("method: grid\nprogram: trian.py\n" + ONE, 2, "Did you mean 'train.py'"),
    (section("schedular: asha"), 7, "Did you mean 'scheduler'"),
    (section("retries: 2"), 7, "Did you mean 'max_failures'"),
    (section("scheduler: ahsa"), 7, "Did you mean 'asha'"),
    (section("scheduler:\n    name: asha\n    max_tt: 3"), 9, "Did you mean 'max_t'"),
    (section("scheduler:\n    name: asha\n    max_t: 5\n    grace_period: 9"), 10, "at most 5"),
    (section("backend: rey"), 7, "Did you mean 'ray'"),
    (section("backend:\n    name: local\n    num_cpu: 2"), 9, "Did you mean 'num_cpus'"),
    (section("num_to_keep: 0"), 7, "at least 1"),
    (section("time_budget_s: 0"), 7, "above 0"),
    (section("resources: {gpu: 1.5}"), 7, "whole GPUs"),
    (section("metrics:\n    a: '(.)'\n    loss: '(['"), 9, "loss"),
    (section("cwd: nowhere"), 7, "no folder"),
    (section("wandb: ofline"), 7, "Did you mean 'offline'"),
]


@pytest.mark.parametrize(("text", "line", "words"), BAD, ids=[words for _, _, words in BAD])
def test_a_bad_file_gets_its_line_and_cause_and_nothing_is_made(plan_of, text, line, words):
    with pytest.raises(tune.TuneError) as raised:
        plan_of(text)
    assert str(raised.value).startswith(f"sweep.yaml, line {line}: ")
    assert words in str(raised.value)
    assert not Path("results").exists()


def test_a_file_past_the_size_limit_is_refused(plan_of):
    with pytest.raises(tune.TuneError, match="larger than 1 MiB"):
        plan_of(b"#" * (document.MAX_BYTES + 1))


def test_bayes_says_how_to_get_optuna(plan_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(tune.TuneError, match=r"line 2: .*pip install optuna"):
        plan_of("program: train.py\nmethod: bayes\nmetric: {name: a}\n" + ONE)


def test_the_section_reaches_the_api_and_options_win(plan_of):
    plan = plan_of(
        section(
            "scheduler: {name: pbt, hyperparam_mutations: {a: [1, 2], b: {min: 0.1, max: 1}}}\n"
            "  backend: {name: local, num_cpus: 3}\n  resources: {cpus: 2, gpu: 1}\n"
            "  num_to_keep: 2\n  max_failures: 3\n  stop: {training_iteration: 1e2}\n"
            "  max_concurrent_trials: 4\n  storage_path: elsewhere\n  errored: restart"
        ),
        gpus=0.25,
        max_concurrent=2,
    )
    config = plan.run_config
    assert isinstance(plan.scheduler, tune.schedulers.PopulationBasedTraining)
    assert plan.backend == tune.LocalBackend(num_cpus=3)
    assert plan.resources == {"cpu": 2, "gpu": 0.25}
    assert (plan.tune_config.seed, plan.tune_config.max_concurrent_trials) == (1, 2)
    assert (config.checkpoint_config.num_to_keep, config.failure_config.max_failures) == (2, 3)
    assert config.stop == {"training_iteration": 100}
    assert config.resume == tune.ResumeConfig(errored="restart")
    assert config.storage_path.endswith("results")
