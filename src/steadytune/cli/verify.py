"""`verify`."""

import functools
from collections.abc import Iterable
from typing import Any

from steadytune.cli.output import say, say_json
from steadytune.display.text import counted, size
from steadytune.errors import DamagedError
from steadytune.experiment.state import CheckpointState
from steadytune.storage import manifest
from steadytune.storage.run import Run, find_run, run_numbers
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import ordered_map
from steadytune.storage.writer.leftovers import Leftovers


def verify(store: Store, number: int | None, as_json: bool) -> bool:
    """Whether the run is whole. A store that does not answer is no damage, and raises."""
    try:
        run = find_run(store, number)
    except DamagedError:  # at the start of the newest run, which need not be the one asked for
        numbers = run_numbers(store)
        if number is not None and number not in numbers:
            raise
        run = Run(store, number or numbers[-1])
    found = {"entries": 0, "checkpoints": 0, "bytes": 0, "awaiting_upload": 0}
    try:
        problems = _check(run, found)
    except DamagedError as error:
        problems = [{"path": store.locate(run.key("journal")), "problem": str(error)}]
    if as_json:
        verdict = {"path": store.locate(), "run": run.number, "ok": not problems}
        say_json(verdict | found | {"problems": problems})
        return not problems
    say(*(f"{each['path']}: {each['problem']}" for each in problems))
    checked = f"its journal and {counted(found['checkpoints'], 'checkpoint')}"
    if not problems:
        say(f"Run {run.number} is whole: {checked} ({size(found['bytes'])}).")
    elif found["entries"]:
        say(f"Run {run.number} is damaged: {counted(len(problems), 'problem')} in {checked}.")
    if found["awaiting_upload"]:
        say(f"Not checked: {counted(found['awaiting_upload'], 'checkpoint')} awaiting upload.")
    return not problems


def _check(run: Run, found: dict[str, int]) -> list[dict[str, Any]]:
    state = run.read()
    store = run.store
    kept = _present(store, state.checkpoints.values())
    found.update(
        entries=state.entries,
        checkpoints=len(kept),
        bytes=sum(each.manifest.size for each in kept),
        awaiting_upload=len(state.checkpoints) - len(kept),
    )
    bad = damage_in(store, kept)
    signs = Leftovers(run, state, every_trial=True).signs
    if not bad and not signs:
        return []
    # A live driver may have deleted checkpoints, or made trials, since the journal was read.
    state = run.read()
    problems = {key: bad[key] for key in bad if key in state.checkpoints}
    if signs:
        again = Leftovers(run, state, every_trial=True).signs
        problems |= {key: signs[key] for key in signs if again.get(key) == signs[key]}
    return [{"path": store.locate(key), "problem": problems[key]} for key in problems]


def _present(store: Store, checkpoints: Iterable[CheckpointState]) -> list[CheckpointState]:
    return [each for each in checkpoints if each.stored or isinstance(store, Disk)]


def damage_in(store: Store, checkpoints: Iterable[CheckpointState]) -> dict[str, str]:
    """What is wrong with each damaged one, by key. Those that await upload are passed over."""
    kept = _present(store, checkpoints)
    outcomes = ordered_map(functools.partial(_problem, store), kept)
    return {each.key: problem for each, problem in zip(kept, outcomes, strict=True) if problem}


def _problem(store: Store, checkpoint: CheckpointState) -> str | None:
    try:
        manifest.verify(store, checkpoint.key, checkpoint.manifest)
    except DamagedError as error:
        return str(error)
    return None
