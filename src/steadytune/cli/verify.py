"""The verb `verify`, which checks a run's journal and the files of every kept checkpoint."""

import functools
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from steadytune.cli.output import say, say_json
from steadytune.display.text import counted, size
from steadytune.errors import DamagedError
from steadytune.experiment.state import CheckpointState
from steadytune.storage import manifest
from steadytune.storage.run import Run, find_run, run_numbers
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import ordered_map
from steadytune.storage.writer.leftovers import Leftovers


@dataclass
class _Checked:
    """How much was checked. The fields' names are keys of the JSON."""

    entries: int = 0
    checkpoints: int = 0
    bytes: int = 0
    awaiting_upload: int = 0


def verify(store: Store, number: int | None, *, as_json: bool) -> bool:
    """Return whether the run is whole. A store that does not answer is no damage, and raises."""
    run = _find_run_despite_damage(store, number)
    checked = _Checked()
    try:
        problems = _find_problems(run, checked)
    except DamagedError as error:
        problems = [{"path": store.locate(run.key("journal")), "problem": str(error)}]
    if as_json:
        verdict = {"path": store.locate(), "run": run.number, "ok": not problems}
        say_json(verdict | asdict(checked) | {"problems": problems})
    else:
        _say_verdict(run, checked, problems)
    return not problems


def _find_run_despite_damage(store: Store, number: int | None) -> Run:
    try:
        return find_run(store, number)
    except DamagedError:
        # The start of the newest run is damaged, and that need not be the run that was asked for.
        numbers = run_numbers(store)
        if number is not None and number not in numbers:
            raise
        return Run(store, number or numbers[-1])


def _say_verdict(run: Run, checked: _Checked, problems: list[dict[str, str]]) -> None:
    say(*(f"{each['path']}: {each['problem']}" for each in problems))
    subject = f"its journal and {counted(checked.checkpoints, 'checkpoint')}"
    if not problems:
        say(f"Run {run.number} is whole: {subject} ({size(checked.bytes)}).")
    elif checked.entries:
        say(f"Run {run.number} is damaged: {counted(len(problems), 'problem')} in {subject}.")
    if checked.awaiting_upload:
        say(f"Not checked: {counted(checked.awaiting_upload, 'checkpoint')} awaiting upload.")


def _find_problems(run: Run, checked: _Checked) -> list[dict[str, str]]:
    """The path and description of each problem. Fills in `checked` once the journal is read."""
    state = run.read()
    store = run.store
    kept = _in_store(store, state.checkpoints.values())
    checked.entries = state.entries
    checked.checkpoints = len(kept)
    checked.bytes = sum(each.manifest.size for each in kept)
    checked.awaiting_upload = len(state.checkpoints) - len(kept)

    damaged = damage_in(store, kept)
    # Signs are files that the journal does not account for, as if it had lost its end.
    signs = Leftovers(run, state, every_trial=True).signs
    if not damaged and not signs:
        return []
    # A live driver may have deleted checkpoints, or made trials, since the journal was read.
    # So only what is still wrong after a second reading counts.
    state = run.read()
    problems = {key: problem for key, problem in damaged.items() if key in state.checkpoints}
    if signs:
        later_signs = Leftovers(run, state, every_trial=True).signs
        problems |= {key: sign for key, sign in signs.items() if later_signs.get(key) == sign}
    return [{"path": store.locate(key), "problem": problem} for key, problem in problems.items()]


def _in_store(store: Store, checkpoints: Iterable[CheckpointState]) -> list[CheckpointState]:
    """The given checkpoints, less those that a bucket has yet to receive."""
    return [each for each in checkpoints if each.stored or isinstance(store, Disk)]


def damage_in(store: Store, checkpoints: Iterable[CheckpointState]) -> dict[str, str]:
    """What is wrong with each damaged checkpoint, by key. Any that awaits upload is skipped."""
    kept = _in_store(store, checkpoints)
    outcomes = ordered_map(functools.partial(_problem, store), kept)
    return {each.key: problem for each, problem in zip(kept, outcomes, strict=True) if problem}


def _problem(store: Store, checkpoint: CheckpointState) -> str | None:
    try:
        manifest.verify(store, checkpoint.key, checkpoint.manifest)
    except DamagedError as error:
        return str(error)
    return None
