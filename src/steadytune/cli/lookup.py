"""Finds the store or the trial that the command's arguments name."""

from steadytune.results.lookup import find_trial as find_trial
from steadytune.storage.run import Run, find_run
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.locations import open_store


def store_at(path: str, options: list[str] | None) -> Store:
    """Open the folder or bucket at `path`. `options` holds each `--storage-option KEY=VALUE`."""
    pairs = [option.partition("=") for option in options or ()]
    if not all(key and sign for key, sign, _ in pairs):
        # The message does not repeat the option, which may be a secret.
        raise ValueError("--storage-option takes KEY=VALUE, as in region=us-east-1.")
    if pairs and "://" not in path:
        raise ValueError(f"--storage-option is for buckets, and {path!r} is a folder.")
    return open_store(path, {key: value for key, _, value in pairs} or None)


def runs_at(paths: list[str], numbers: list[int] | None, options: list[str] | None) -> list[Run]:
    """The runs to compare. `numbers` has one for each path, or one for all of them."""
    if len(paths) < 2:
        raise ValueError(
            "Give two or more experiments. For two runs of one, give it twice with --run 1 --run 2."
        )
    wanted: list[int | None] = [*numbers] if numbers else [None]
    if len(wanted) == 1:
        wanted *= len(paths)
    if len(wanted) != len(paths):
        raise ValueError(f"Give --run once, or once for each of the {len(paths)} paths.")
    # The options are for the buckets among the paths, and are refused if there is none.
    has_bucket = any("://" in path for path in paths)
    runs = []
    for path, number in zip(paths, wanted, strict=True):
        own_options = None if has_bucket and "://" not in path else options
        runs.append(find_run(store_at(path, own_options), number))
    return runs
