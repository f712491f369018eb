"""The verbs and their options. Each imports its work when it runs, so `--help` is quick."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from steadytune._version import __version__
from steadytune.errors import TuneError

if TYPE_CHECKING:
    from steadytune.storage.run import Run

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they show local variables, such as keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Order(enum.StrEnum):
    MIN = "min"
    MAX = "max"


class Format(enum.StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


Where = Annotated[
    str, Argument(metavar="PATH", help="The experiment's folder or URI: <storage_path>/<name>.")
]
Trial = Annotated[str, Argument(metavar="TRIAL", help="A trial's id, name, folder or index.")]
Number = Annotated[
    int | None, Option("--run", metavar="N", help="Which run, from 1. Default: the newest.")
]
Options = Annotated[
    list[str] | None,
    Option("--storage-option", metavar="KEY=VALUE", help="For a bucket. May be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Metric = Annotated[
    str | None, Option("--metric", metavar="NAME", help="What to rank by. Default: the run's.")
]
Mode = Annotated[Order | None, Option("--mode", help="Which end is better. Default: the run's.")]
Interval = Annotated[
    float, Option("--interval", metavar="SECONDS", min=0.01, help="The time between looks.")
]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turns what a user can fix into one line and status 2."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except (TuneError, ValueError, OSError, ImportError) as error:
        from steadytune.display.text import safe

        print(f"steadytune: {safe(' '.join(str(error).splitlines()))}", file=sys.stderr)
        raise typer.Exit(2) from None


@contextlib.contextmanager
def _opened(path: str, number: int | None, options: list[str] | None) -> Iterator["Run"]:
    with _explained():
        from steadytune.cli.lookup import store_at
        from steadytune.storage.run import find_run

        yield find_run(store_at(path, options), number)


def _version(is_asked: bool) -> None:
    if is_asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Look inside an experiment, in a folder or a bucket, finished or running."""


@app.command()
def ls(
    path: Annotated[
        str, Argument(metavar="PATH", help="A storage path, or one experiment.")
    ] = "~/steadytune_results",
    options: Options = None,
    as_json: Json = False,
) -> None:
    """List experiments and their runs."""
    with _explained():
        from steadytune.cli import lookup
        from steadytune.cli import status as overview

        overview.ls(lookup.store_at(path, options), as_json)


@app.command()
def status(
    path: Where,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on until the driver is gone.")] = False,
    every: Annotated[bool, Option("--all", help="List every trial, not just 20.")] = False,
    interval: Interval = 2.0,
    run: Number = None,
    options: Options = None,
    as_json: Json = False,
) -> None:
    """Say what a run and its trials are doing."""
    with _opened(path, run, options) as found:
        from steadytune.cli import status as overview

        overview.status(found, interval if watch else None, every, as_json)


@app.command()
def best(
    path: Where,
    metric: Metric = None,
    mode: Mode = None,
    run: Number = None,
    options: Options = None,
    as_json: Json = False,
) -> None:
    """Show the best trial, its config and its checkpoint."""
    with _opened(path, run, options) as found:
        from steadytune.cli import best as ranking

        ranking.best(found, metric, mode and mode.value, as_json)


@app.command()
def logs(
    path: Where,
    trial: Trial,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the trial ends.")] = False,
    raw: Annotated[bool, Option("--raw", help="Pass escape codes on, such as colours.")] = False,
    file: Annotated[
        str | None, Option("--file", metavar="NAME", help="A file that log_to_file named.")
    ] = None,
    interval: Interval = 1.0,
    run: Number = None,
    options: Options = None,
    as_json: Json = False,
) -> None:
    """Print what a trial printed."""
    with _opened(path, run, options) as found:
        from steadytune.cli.logs import print_logs

        print_logs(found, trial, file, interval if follow else None, raw, as_json)


@app.command()
def show(
    path: Where, trial: Trial, run: Number = None, options: Options = None, as_json: Json = False
) -> None:
    """Tell a trial's story, and why it stopped."""
    with _opened(path, run, options) as found:
        from steadytune.cli import show as story

        story.show(found, trial, as_json)


@app.command()
def export(
    path: Where,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    kind: Annotated[
        Format | None, Option("--format", help="Default: by the file's suffix, else csv.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Every result, not each trial's last.")] = False,
    run: Number = None,
    options: Options = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format jsonl.")] = False,
) -> None:
    """Write results as CSV, JSON Lines or Parquet."""
    with _opened(path, run, options) as found:
        from steadytune.cli import export as tables

        if as_json and kind not in (None, Format.JSONL):
            raise ValueError(f"--json and --format {kind} disagree. Leave one out.")
        tables.export(found, output, "jsonl" if as_json else kind, every)


@app.command()
def verify(path: Where, run: Number = None, options: Options = None, as_json: Json = False) -> None:
    """Check the journal and every kept checkpoint.

    The exit status is 0 if all is whole, 1 for damage, and 2 if it could not check.
    """
    with _explained():
        from steadytune.cli import lookup
        from steadytune.cli import verify as checking

        is_whole = checking.verify(lookup.store_at(path, options), run, as_json)
    raise typer.Exit(0 if is_whole else 1)


@app.command()
def clean(
    path: Where,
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
    run: Number = None,
    options: Options = None,
) -> None:
    """Delete the checkpoints that a tighter retention would not keep."""
    with _opened(path, run, options) as found:
        from steadytune.cli import clean as cleaning

        limits = cleaning.Limits(num_to_keep, keep_best_trials)
        is_declined = not cleaning.clean(found, limits, yes=yes, dry_run=dry_run, force=force)
    raise typer.Exit(int(is_declined))


@app.command()
def report(
    path: Where,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page.")] = Path(
        "report.html"
    ),
    metric: Metric = None,
    mode: Mode = None,
    run: Number = None,
    options: Options = None,
) -> None:
    """Write a report as one HTML page, which works offline."""
    with _opened(path, run, options) as found:
        from steadytune.cli.output import say
        from steadytune.display.report import write_report

        write_report(found, output, metric=metric, mode=mode and mode.value)
        say(f"Wrote {output}")
