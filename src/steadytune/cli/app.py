"""Declares the command's verbs, with their options and their help.

To add a verb:

1. Write `cli/<verb>.py`, with a function `<verb>` that takes plain values and does the work.
   The verbs that only send a request are in `cli/steering_verbs.py`.
2. Add `<verb>_command` below. Its parameters are the options, and its docstring is the help.
3. Import the verb's module inside that function, so that `--help` stays quick. Do so within
   `opened_run` or `errors_as_one_line`, which turn an error into a message and an exit status.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from steadytune._version import __version__
from steadytune.cli import steering_verbs
from steadytune.cli.options import (
    Format,
    IntervalOption,
    JsonFlag,
    MetricOption,
    ModeOption,
    PathArgument,
    RunOption,
    StorageOptions,
    TrialArgument,
    errors_as_one_line,
    opened_run,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would show local variables, such as secret keys.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options_before_the_verb(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run a sweep file, look inside an experiment, or steer one that is running."""


@app.command("run")
def run_command(
    file: Annotated[str, Argument(metavar="FILE", help="A sweep file in W&B's format.")],
    storage_path: Annotated[
        str | None,
        Option(metavar="DIR", help="A folder or a bucket. Default: ~/steadytune_results."),
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Default: the file's stem.")
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", min=1, help="How many trials to have in all.")
    ] = None,
    max_concurrent: Annotated[
        int | None, Option(metavar="N", min=1, help="The most trials at once.")
    ] = None,
    cpus: Annotated[float | None, Option(metavar="N", help="For each trial. Default: 1.")] = None,
    gpus: Annotated[float | None, Option(metavar="N", help="For each trial. Default: 0.")] = None,
    backend: Annotated[
        str | None, Option(metavar="NAME", help="Where trials run: local, ray or slurm.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would run.")] = False,
) -> None:
    """Run, resume or extend a sweep, in the experiment DIR/NAME.

    The exit status is 0 if a trial succeeded, 1 if none did, and 2 for a bad file.
    """
    with errors_as_one_line():
        from steadytune.cli.run import run
        from steadytune.compat.sweep.plan import Options

        options = Options(storage_path, name, count, max_concurrent, cpus, gpus, backend)
        has_succeeded = run(file, options, dry_run=dry_run)
    raise typer.Exit(0 if has_succeeded else 1)


@app.command("ls")
def ls_command(
    path: Annotated[
        str, Argument(metavar="PATH", help="A storage path, or one experiment.")
    ] = "~/steadytune_results",
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """List experiments and their runs."""
    with errors_as_one_line():
        from steadytune.cli.lookup import store_at
        from steadytune.cli.ls import ls

        ls(store_at(path, options), as_json=as_json)


@app.command("status")
def status_command(
    path: PathArgument,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on until the driver is gone.")] = False,
    everything: Annotated[bool, Option("--all", help="List every trial, not just 20.")] = False,
    interval: IntervalOption = 2.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what a run and its trials are doing."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.status import status

        status(run, interval=interval if watch else None, all_trials=everything, as_json=as_json)


@app.command("best")
def best_command(
    path: PathArgument,
    metric: MetricOption = None,
    mode: ModeOption = None,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the best trial, its config and its checkpoint."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.best import best

        best(run, metric=metric, mode=mode.value if mode else None, as_json=as_json)


@app.command("compare")
def compare_command(
    paths: Annotated[
        list[str],
        Argument(metavar="PATH...", help="Two or more experiments' folders or URIs."),
    ],
    metric: MetricOption = None,
    mode: ModeOption = None,
    run_numbers: Annotated[
        list[int] | None,
        Option("--run", metavar="N", help="Once for all, or once for each. Default: the newest."),
    ] = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Show experiments side by side, and how their best configs differ."""
    with errors_as_one_line():
        from steadytune.cli.compare import compare
        from steadytune.cli.lookup import runs_at

        runs = runs_at(paths, run_numbers, options)
        compare(runs, metric=metric, mode=mode.value if mode else None, as_json=as_json)


@app.command("logs")
def logs_command(
    path: PathArgument,
    trial: TrialArgument,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the trial ends.")] = False,
    raw: Annotated[bool, Option("--raw", help="Pass escape codes on, such as colours.")] = False,
    file: Annotated[
        str | None, Option("--file", metavar="NAME", help="A file that log_to_file named.")
    ] = None,
    interval: IntervalOption = 1.0,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Print what a trial printed."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.logs import logs

        logs(run, trial, file=file, interval=interval if follow else None, raw=raw, as_json=as_json)


@app.command("show")
def show_command(
    path: PathArgument,
    trial: TrialArgument,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Tell a trial's story, and why it stopped."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.show import show

        show(run, trial, as_json=as_json)


@app.command("export")
def export_command(
    path: PathArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    file_format: Annotated[
        Format | None, Option("--format", help="Default: by the file's suffix, else csv.")
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Every result, not each trial's last.")
    ] = False,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format jsonl.")] = False,
) -> None:
    """Write results as CSV, JSON Lines or Parquet."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.export import export

        if as_json and file_format not in (None, Format.JSONL):
            raise ValueError(f"--json and --format {file_format} disagree. Leave one out.")
        if as_json:
            file_format = Format.JSONL
        export(run, target=output, file_format=file_format, all_results=everything)


@app.command("verify")
def verify_command(
    path: PathArgument,
    run_number: RunOption = None,
    options: StorageOptions = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the journal and every kept checkpoint.

    The exit status is 0 if all is whole, 1 for damage, and 2 if it could not check.
    """
    with errors_as_one_line():
        from steadytune.cli.lookup import store_at
        from steadytune.cli.verify import verify

        is_whole = verify(store_at(path, options), run_number, as_json=as_json)
    raise typer.Exit(0 if is_whole else 1)


@app.command("clean")
def clean_command(
    path: PathArgument,
    num_to_keep: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Keep N per trial: the best by checkpoint_score_attribute, else the newest.",
        ),
    ] = None,
    keep_best_trials: Annotated[
        int | None, Option(metavar="N", help="Of the terminated trials, keep the best N's.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    force: Annotated[
        bool, Option("--force", help="In a bucket: go on though the last driver did not close.")
    ] = False,
    run_number: RunOption = None,
    options: StorageOptions = None,
) -> None:
    """Delete the checkpoints that a tighter retention would not keep."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.clean import Limits, clean

        limits = Limits(num_to_keep, keep_best_trials)
        is_declined = not clean(run, limits, yes=yes, dry_run=dry_run, force=force)
    raise typer.Exit(1 if is_declined else 0)


@app.command("report")
def report_command(
    path: PathArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page.")] = Path(
        "report.html"
    ),
    metric: MetricOption = None,
    mode: ModeOption = None,
    run_number: RunOption = None,
    options: StorageOptions = None,
) -> None:
    """Write a report as one HTML page, which works offline."""
    with opened_run(path, run_number, options) as run:
        from steadytune.cli.report import report

        report(run, target=output, metric=metric, mode=mode.value if mode else None)


app.registered_commands += steering_verbs.verbs.registered_commands


@app.command("dashboard")
def dashboard_command(
    path: Annotated[str, Argument(metavar="PATH", help="One experiment, or a storage path.")],
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65535, help="Default: 8642, or any if that is taken."),
    ] = None,
    host: Annotated[
        str, Option("--host", metavar="HOST", help="Where to listen. 0.0.0.0 is everywhere.")
    ] = "127.0.0.1",
    read_only: Annotated[bool, Option("--read-only", help="Allow no steering.")] = False,
    options: StorageOptions = None,
) -> None:
    """Watch and steer runs in a browser, until Ctrl-C."""
    with errors_as_one_line():
        from steadytune.cli.dashboard import dashboard
        from steadytune.cli.lookup import store_at

        dashboard(store_at(path, options), host=host, port=port, read_only=read_only)


@app.command("send")
def send_command(
    metrics: Annotated[
        list[str] | None,
        Argument(metavar="NAME=VALUE...", help="Numbers, true, false or text."),
    ] = None,
    checkpoint: Annotated[
        str | None, Option("--checkpoint", metavar="DIR", help="A folder to keep with the result.")
    ] = None,
) -> None:
    """Report a result from inside a trial.

    The exit status is 0 once it is kept, 1 if the trial is to end, and 2 if it could not be sent.
    """
    from steadytune.cli.send import send

    option = [] if checkpoint is None else ["--checkpoint", checkpoint]
    raise typer.Exit(send([*(metrics or []), *option]))
