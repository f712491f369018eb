"""Declares the six verbs that send a request to a run's driver. `cli/steer.py` does the work."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from steadytune.cli.options import (
    Assignments,
    JsonFlag,
    PathArgument,
    RunOption,
    StorageOptions,
    TimeoutOption,
    TrialArgument,
    opened_run,
)

if TYPE_CHECKING:
    from steadytune.steering import Answer, Control

verbs = typer.Typer()


def _steer(
    path: str,
    run_number: int | None,
    options: list[str] | None,
    ask: Callable[["Control"], "Answer"],
    timeout: float,
    as_json: bool,
) -> None:
    """Make one request. The exit status is 1 if it is refused."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.steer import steer

        is_accepted = steer(run, ask, timeout_s=timeout, as_json=as_json)
    raise typer.Exit(0 if is_accepted else 1)


def _parsed(assignments: list[str]) -> dict[str, Any]:
    from steadytune.steering import parse_assignments

    return parse_assignments(assignments)


@verbs.command("stop")
def stop_command(
    path: PathArgument,
    trial: Annotated[
        str | None, Argument(metavar="[TRIAL]", help="Default: the whole run.")
    ] = None,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """End a trial for good, or end the run in order."""
    _steer(path, run_number, options, lambda control: control.stop(trial), timeout, as_json)


@verbs.command("pause")
def pause_command(
    path: PathArgument,
    trial: TrialArgument,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Pause a trial at its next checkpoint."""
    _steer(path, run_number, options, lambda control: control.pause(trial), timeout, as_json)


@verbs.command("resume")
def resume_command(
    path: PathArgument,
    trial: TrialArgument,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Let a paused trial go on."""
    _steer(path, run_number, options, lambda control: control.resume(trial), timeout, as_json)


@verbs.command("retry")
def retry_command(
    path: PathArgument,
    trial: TrialArgument,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a failed trial again."""
    _steer(path, run_number, options, lambda control: control.retry(trial), timeout, as_json)


@verbs.command("add")
def add_command(
    path: PathArgument,
    values: Assignments,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Queue a trial with these values. The rest of its config is drawn."""
    _steer(
        path, run_number, options, lambda control: control.add(_parsed(values)), timeout, as_json
    )


@verbs.command("set")
def set_command(
    path: PathArgument,
    values: Assignments,
    timeout: TimeoutOption = 30.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Change num_samples, max_concurrent_trials or time_budget_s."""
    _steer(
        path, run_number, options, lambda control: control.set(**_parsed(values)), timeout, as_json
    )
