"""Puts the advice in errors and warnings into the terms of a sweep file.

The rest of the package advises in terms of the API, which someone who has only a sweep file cannot
act on. A test checks that each phrase below is still in one of the package's messages.
"""

import contextlib
import logging
import re
from collections.abc import Iterator

from steadytune.errors import TuneError, log

_SECTION = "the `steadytune:` section"
_AGAIN = "by running the same command again"
HOW_TO_REPORT = (
    "Have the program call wandb.log, steadytune.report or `steadytune send`. If it only prints, "
    f"`metrics` in {_SECTION} needs a pattern that matches its output, which "
    "`steadytune logs EXPERIMENT 0` shows."
)
# They are tried in this order, so a phrase comes before any that is a part of it.
PHRASES = {
    'Call report({"loss": ...}) in the trainable, or return a dict of metrics from it.': (
        HOW_TO_REPORT
    ),
    "Pass checkpoint= to report; in a class, implement save_checkpoint and set "
    "checkpoint_frequency or checkpoint_at_end.": (
        "Pass checkpoint= to steadytune.report, or --checkpoint to `steadytune send`."
    ),
    "with RunConfig(name=..., resume=True)": _AGAIN,
    "with RunConfig(resume=True)": _AGAIN,
    "RunConfig(storage_path=...)": "--storage-path",
    "RunConfig(sync_config=SyncConfig(sync_artifacts=True))": (
        f"`sync_artifacts: true` in {_SECTION}"
    ),
    "CheckpointConfig(num_to_keep=...)": f"`num_to_keep` in {_SECTION}",
    "SyncConfig(max_staged_bytes=...)": "`max_staged_bytes`",
    "SyncConfig.sync_timeout": "`sync_timeout`",
    "TuneConfig(metric=..., mode=...)": "the sweep's `metric`",
    "start a new run with TuneConfig(warm_start=...)": (
        f"give another --name, and this experiment as `warm_start` in {_SECTION}"
    ),
    "start a new run under another name": "give another --name",
    "in with_resources": f"with --cpus, --gpus or `resources` in {_SECTION}",
    "Raise num_samples": "Raise --count",
    "raise num_samples": "raise --count",
    "With num_samples=-1": "With no --count or run_cap",
    "use ASHAScheduler": "use `scheduler: asha`",
}
# These have a part that varies.
_PATTERNS = {
    r"Tuner\(backend=LocalBackend\((num_\w+)=\)\)": r"`backend: {name: local, \1: N}` there",
    r"Tuner\(backend=LocalBackend\(resources=(\{.*?\})\)\)": (
        r"`backend: {name: local, resources: \1}` there"
    ),
    r"pass stop=lambda trial_id, result: result\[.*?\] <= \S+\.": (
        "have the program exit. To make no more trials then, give the sweep's `metric` a `target`."
    ),
    r"mode='(min|max)', which a resume cannot change to '(min|max)'": (
        r"the goal \1imize, which a resume cannot change to \2imize"
    ),
}


def for_a_sweep(message: str) -> str:
    for phrase, replacement in PHRASES.items():
        message = message.replace(phrase, replacement)
    for pattern, replacement in _PATTERNS.items():
        message = re.sub(pattern, replacement, message)
    return message


@contextlib.contextmanager
def rewording() -> Iterator[None]:
    """Reword what the package logs within the block, and the error that ends it."""
    log.addFilter(_reword_record)
    try:
        yield
    except (TuneError, ValueError) as error:
        reworded = for_a_sweep(str(error))
        if reworded == str(error):
            raise
        raise TuneError(reworded) from error
    finally:
        log.removeFilter(_reword_record)


def _reword_record(record: logging.LogRecord) -> bool:
    record.msg = for_a_sweep(record.getMessage())
    record.args = ()
    return True
