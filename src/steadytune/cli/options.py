"""What the verbs' declarations share: their common options, and how an error is shown."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from steadytune.errors import TuneError

if TYPE_CHECKING:
    from steadytune.storage.run import Run


class Order(enum.StrEnum):
    """The values of `--mode`."""

    MIN = "min"
    MAX = "max"


class Format(enum.StrEnum):
    """The values of `--format`."""

    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


# The arguments and options that several verbs share.
PathArgument = Annotated[
    str, Argument(metavar="PATH", help="The experiment's folder or URI: <storage_path>/<name>.")
]
TrialArgument = Annotated[
    str, Argument(metavar="TRIAL", help="A trial's id, name, folder or index.")
]
RunOption = Annotated[
    int | None, Option("--run", metavar="N", help="Which run, from 1. Default: the newest.")
]
StorageOptions = Annotated[
    list[str] | None,
    Option("--storage-option", metavar="KEY=VALUE", help="For a bucket. May be repeated."),
]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
MetricOption = Annotated[
    str | None, Option("--metric", metavar="NAME", help="What to rank by. Default: the run's.")
]
ModeOption = Annotated[
    Order | None, Option("--mode", help="Which end is better. Default: the run's.")
]
TimeoutOption = Annotated[
    float, Option("--timeout", metavar="SECONDS", min=0, help="How long to wait for the answer.")
]
Assignments = Annotated[
    list[str], Argument(metavar="NAME=VALUE...", help="Numbers, true, false, none, text or JSON.")
]
IntervalOption = Annotated[
    float, Option("--interval", metavar="SECONDS", min=0.01, help="The time between looks.")
]


@contextlib.contextmanager
def errors_as_one_line() -> Iterator[None]:
    """Turn an error that a user can fix into one line on stderr and the exit status 2.

    A closed pipe and Ctrl-C end the command quietly, with the status that a shell would give.
    """
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except (TuneError, ValueError, OSError, ImportError) as error:
        from steadytune.display.text import safe

        message = " ".join(str(error).splitlines())
        print(f"steadytune: {safe(message)}", file=sys.stderr)
        raise typer.Exit(2) from None


@contextlib.contextmanager
def opened_run(path: str, number: int | None, options: list[str] | None) -> Iterator["Run"]:
    """Find the run that the arguments name. An error in the block also becomes one line."""
    with errors_as_one_line():
        from steadytune.cli.lookup import store_at
        from steadytune.storage.run import find_run

        yield find_run(store_at(path, options), number)
