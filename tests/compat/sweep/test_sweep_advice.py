"""What `steadytune run` tells someone who has made a usual mistake."""

import ast
import shlex
from pathlib import Path

import pytest

import steadytune as tune
from steadytune.compat.sweep.advice import PHRASES
from steadytune.errors import TuneError, log

RUN = ["run", "sweep.yaml", "--storage-path", "results"]
SPACE = "method: random\nparameters: {x: {min: 1, max: 9}}\n"


def sweep(section="", script="echo loss=3", goal="minimize"):
    return (
        f"{SPACE}command: [sh, -c, '{script}']\nmetric: {{name: loss, goal: {goal}}}\n"
        f"steadytune: {{metrics: {{loss: 'loss=(\\S+)'}}, {section}}}\n"
    )


def test_each_reworded_phrase_is_still_in_a_message_of_the_package():
    texts = [
        node.value
        for path in Path(tune.__file__).parent.rglob("*.py")
        if path.parts[-2:] != ("sweep", "advice.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [phrase for phrase in PHRASES if not any(phrase in text for text in texts)] == []


@pytest.mark.parametrize(
    ("resource", "advice", "backend"),
    [
        ("cpu: 5000", "num_cpus: N}", "num_cpus: 5000"),
        ("seat: 1", "resources: {'seat': ...}}", "resources: {'seat': 1}"),
    ],
)
def test_the_advice_on_a_lacking_resource_can_be_followed(
    write_sweep, command, resource, advice, backend
):
    write_sweep(sweep(f"resources: {{{resource}}}"))
    output = command(*RUN, "--count", 1, status=2)
    assert "Ask for less with --cpus" in output
    assert f"`backend: {{name: local, {advice}`" in output
    write_sweep(sweep(f"resources: {{{resource}}}, backend: {{name: local, {backend}}}"))
    command(*RUN, "--count", 1)


def test_a_changed_goal_is_refused_in_the_words_of_the_file(write_sweep, command):
    write_sweep(sweep())
    command(*RUN, "--count", 1)
    write_sweep(sweep(goal="maximize"))
    output = command(*RUN, "--count", 1, status=2)
    assert "the goal minimize, which a resume cannot change to maximize" in output
    assert "another --name" in output


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (sweep(script="echo loss: 3"), "a pattern that matches its output"),
        (sweep("num_to_keep: 1"), "--checkpoint to `steadytune send`"),
        (sweep("stop: {loss: 0.5}"), "a `target`"),
    ],
    ids=["no result", "no checkpoint", "hasty limit"],
)
def test_warnings_advise_in_the_terms_of_a_sweep(write_sweep, command, caplog, text, advice):
    write_sweep(text)
    assert advice in command(*RUN, "--count", 1) + caplog.text
    assert not log.filters


def test_a_sweep_without_a_result_says_so_on_every_run(write_sweep, command):
    write_sweep(sweep(script="true"))
    assert "There is no best trial" in command(*RUN, "--count", 1)
    write_sweep(sweep())
    assert "raise --count" in command(*RUN, "--count", 1)
    assert "There is no best trial" not in command(*RUN, "--count", 2)


def test_earlier_trials_get_a_note_if_they_exceed_the_count_or_have_other_parameters(
    write_sweep, command
):
    write_sweep(sweep())
    assert "note:" not in command(*RUN, "--count", 2)
    assert "note:" not in command(*RUN, "--count", 2)
    assert "already has 2 trials" in command(*RUN, "--count", 1)
    write_sweep(sweep().replace("{x:", "{y:"))
    assert "the parameter 'x', which this file lacks" in command(*RUN, "--dry-run")
    assert "the parameter 'x', which this file lacks" in command(*RUN, "--count", 3)
    assert "note:" not in command(*RUN, "--count", 3)


@pytest.mark.parametrize(("name", "interpreter"), [("train.sh", "bash"), ("fit.R", "Rscript")])
def test_a_program_in_another_language_needs_a_command(plan_of, name, interpreter):
    with pytest.raises(TuneError, match=f"line 3: .* Add `command: {interpreter} "):
        plan_of(f"{SPACE}program: {name}\n")


def test_a_hydra_script_gets_a_note_until_its_arguments_have_no_hyphens(plan_of):
    text = f"{SPACE}program: train.py\n"
    assert plan_of(text).notes == []
    Path("train.py").write_text("import hydra\n\n@hydra.main()\ndef main(config): ...\n")
    [note] = plan_of(text).notes
    advised = note.split("`")[1]
    assert plan_of(text + advised).first_commands(1)[0][-1].startswith("x=")
    assert plan_of(text + advised).notes == []


def test_a_script_or_a_misspelt_name_is_told_from_a_sweep_file(write_sweep, command):
    write_sweep(sweep())
    assert "train.py is a script" in command("run", "train.py", status=2)
    assert "Did you mean 'sweep.yaml'?" in command("run", "sweep.yml", status=2)
    assert "Did you mean" not in command("run", "nowhere/sweep.yml", status=2)


def test_a_second_section_is_to_be_merged_with_the_first(plan_of):
    with pytest.raises(TuneError, match="Merge the two"):
        plan_of(sweep() + "steadytune: {errored: resume}\n")


def test_a_sweep_that_failures_end_gives_a_command_that_shows_the_output(write_sweep, command):
    write_sweep(sweep(script="echo no-data-here"))
    advised = command(*RUN, "--max-concurrent", 1, status=1).split("`")[-2]
    assert "no-data-here" in command(*shlex.split(advised)[1:])
