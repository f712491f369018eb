"""What a `Command` takes, and the command line that it makes of a config."""

import json
import pickle
import re
import sys

import numpy as np
import pytest

import steadytune as tune
from steadytune.worker.command import macros

CONFIG = {"lr": 0.1, "fast": False, "wide": True}
AWKWARD = "a b 'c' \"d\" ${args} $${trial_dir} \\1 ; $(e)\nf"


def expand(arguments, config=CONFIG, **values):
    for argument in arguments:
        macros.check_argument(argument)
    return macros.expand(arguments, macros.Values(config, **values))


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", "--lr=0.1 --fast=False --wide=True"),
        ("args_no_equals", "--lr 0.1 --fast False --wide True"),
        ("args_no_boolean_flags", "--lr=0.1 --wide"),
        ("args_no_hyphens", "lr=0.1 fast=False wide=True"),
        ("args_append_hydra", "+lr=0.1 +fast=False +wide=True"),
        ("args_override_hydra", "++lr=0.1 ++fast=False ++wide=True"),
    ],
)
def test_each_macro_spells_the_config_in_its_own_way(macro, expected):
    assert expand([f"${{{macro}}}"]) == expected.split()


def test_flags_write_values_as_python_does_and_numpy_leaves_no_trace():
    config = {"seed": None, "opt": {"lr": np.float64(0.1)}, "on": np.True_, "n": [np.int64(0)]}
    assert expand(["${args_no_boolean_flags}"], config) == [
        "--seed=None", "--opt={'lr': 0.1}", "--on", "--n=[0]",
    ]  # fmt: skip
    assert json.loads(*expand(["${args_json}"], config)) == config


def test_an_operator_in_quotes_or_inside_a_word_is_text():
    command = tune.Command(r"""a '>b' "c \" > d" \> --keep=e>1 <pad> 'f | g'""")
    expected = ["a", ">b", 'c " > d', ">", "--keep=e>1", "<pad>", "f | g"]
    assert repr(command) == repr(tune.Command(expected))


def test_a_value_stays_text_inside_one_argument():
    arguments = ["<${config.name}>", "${args}", "${args_no_equals}"]
    expected = [f"<{AWKWARD}>", f"--name={AWKWARD}", "--name", AWKWARD]
    assert expand(arguments, {"name": AWKWARD}) == expected


def test_hydra_reads_back_every_value():
    parser = pytest.importorskip("hydra.core.override_parser.overrides_parser").OverridesParser
    values = [None, True, 1e-6, -3, float("inf"), "", "adam", "a b", " a", "a,b", "it's", "k=v"]
    values += ["é", "f(x)", "c:\\d\\", "\\'", "a\nb", "${other}", {}, [], [1, None, "2", ["a,b"]]]
    values += [[{"k": "v", "n": None}], AWKWARD]
    values += ["[CLS] a [SEP]", "{question}", "{q} and {a}", "{q: 1} or {a}", '{"k": 1}', "[[a]"]
    for value in values:
        [override] = parser.create().parse_overrides(
            expand(["${args_no_hyphens}"], {"outer": {"inner": value}})
        )
        assert (override.key_or_group, override.value()) == ("outer.inner", value)


@pytest.mark.parametrize("text", ["[1,2]", "[[a],[b]]", "[']']", "{a:[1],b:${c}}", "{}", "'a,b'"])
def test_text_in_hydras_own_grammar_is_left_for_it(text):
    assert expand(["${args_no_hyphens}"], {"k": text}) == [f"k={text}"]


def test_a_dot_reaches_into_dicts_and_lists_or_is_part_of_a_key():
    config = {"a": {"b": 1, "c.d": 2}, "a.e": 3, "f.g": {"h": [4, 5]}}
    names = ["a.b", "a.c.d", "a.e", "f.g.h.1"]
    assert expand([f"${{config.{name}}}" for name in names], config) == ["1", "2", "3", "5"]
    with pytest.raises(tune.TuneError, match=r"no 'a\.bb'\. Did you mean 'a\.b'"):
        expand(["${config.a.bb}"], config)


def test_the_interpreter_is_this_one_unless_a_launcher_chooses():
    assert expand(["${interpreter}"]) == [sys.executable]
    assert expand(["${env}", "A=1", "${interpreter}"]) == ["/usr/bin/env", "A=1", sys.executable]
    assert expand(["${env}", "uv", "run", "${interpreter}"])[-1] == "python"


def test_a_variable_is_filled_in_only_with_an_environment():
    assert expand(["x${envvar:KEY}"]) == ["x${envvar:KEY}"]
    assert expand(["x${envvar:KEY}"], environment={"KEY": "1"}) == ["x1"]
    with pytest.raises(tune.TuneError, match="KEY is not set"):
        expand(["${envvar:KEY}"], environment={})


@pytest.mark.parametrize(
    "argument",
    [
        "echo ${HOME} ${i} ${1:-x} ${#a[@]} ${CHECKPOINT}",
        "hydra.run.dir=out/${now:%H}",
        "+a=${b.c}",
    ],
)
def test_a_shells_and_hydras_own_braces_pass(argument):
    assert expand([argument]) == [argument]


def test_a_doubled_dollar_escapes():
    assert expand(["$${args}", "--x=$${y}"]) == ["${args}", "--x=${y}"]


@pytest.mark.parametrize(
    ("args", "settings", "message"),
    [
        ("${interpereter} a.py", {}, "Did you mean ${interpreter}?"),
        ("sh -c 'ls ${trial_dri}'", {}, "Did you mean ${trial_dir}?"),
        ("a --lr=${lr}", {}, "Did you mean ${config.lr}?"),
        ("a lr=${confg.lr}", {}, "Did you mean ${config.lr}?"),
        ("a ${HOME}/data", {}, "Did you mean ${envvar:HOME}?"),
        ("a ${env:HOME}", {}, "Did you mean ${envvar:HOME}?"),
        ("a ${config.}", {}, "Did you mean ${config.NAME}?"),
        ("a ${config.lr", {}, "closing brace"),
        ("python ${program}", {}, "script's path"),
        ("sh -c 'a ${args}'", {}, "several arguments"),
        ("a > b", {}, "No shell runs"),
        ("a >log.txt", {}, "so >log.txt would be an argument"),
        ("a 2>/dev/null", {}, "No shell runs"),
        ("a &>'my log'", {}, "No shell runs"),
        ("a '|' | b", {}, "No shell runs"),
        ("A=1 b", {}, "set A with env"),
        ("a 'b", {}, "no closing quotation"),
        ("", {}, "needs a program"),
        (["a", tune.uniform(0, 1)], {}, "put it in param_space"),
        (print, {}, "a string or a list"),
        ("a", {"env": {"A": ["secret"]}}, "env['A'] must be text"),
        ("a", {"env": {"A=secret": ""}}, "variable's name"),
        ("a", {"cwd": 3}, "cwd must be"),
        ("a", {"metrics": "loss=(.*)"}, "a dict of patterns"),
        ("a", {"metrics": {"loss": "loss=.*"}}, "has 0 groups"),
        ("a", {"metrics": {"loss": "(a)(b)"}}, "has 2 groups"),
        ("a", {"metrics": {"loss": "("}}, "not a regular expression"),
        ("a", {"metric": {}}, "Did you mean 'metrics'?"),
    ],
)
def test_a_bad_command_is_refused_with_the_fix(args, settings, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)) as caught:
        tune.Command(args, **settings)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("args", "name"),
    [
        ("${env} ${interpreter} src/train.py ${args}", "train"),
        ("torchrun --nproc-per-node 2 \\\n fit.py --data=x.py", "fit"),
        ("python3.12 -m lab.train", "lab.train"),
        ("python3.12 -c pass '>'", "python"),
        ("/opt/bin/solver ${args}", "solver"),
    ],
)
def test_the_name_comes_from_the_script_and_survives_a_pickle(args, name):
    command = pickle.loads(pickle.dumps(tune.Command(args, env={"KEY": "secret"})))
    assert tune.with_resources(command, {"cpu": 1}).__name__ == name
    assert "secret" not in repr(command)
