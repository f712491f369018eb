"""Reads `program` and `command`, and checks that what they name exists."""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from typing import Any

from steadytune.compat.sweep.entries import Entry, blaming, quoted
from steadytune.errors import TuneError, did_you_mean
from steadytune.worker.command import macros
from steadytune.worker.command.command import Command

_DEFAULT = ("${env}", "${interpreter}", macros.PROGRAM, "${args}")
# What is followed by the path of a script, unless an option comes first.
_INTERPRETER = re.compile(r"\$\{interpreter\}|(.*/)?(python[\d.]*|bash|sh|torchrun|Rscript)")
_OTHER_INTERPRETERS = {".sh": "bash", ".bash": "bash", ".r": "Rscript", ".jl": "julia"}
_MODULE_OPTIONS = ("-m", "--module")
_HYDRA_MAIN = re.compile(rb"^@hydra\.main\b", re.MULTILINE)
_SCRIPT_BYTES_READ = 1 << 20
_VARIABLE = re.compile(r"\$\{envvar:([^{}]+)\}")


class CommandLine:
    """The arguments of a sweep's command, each with the entry that it comes from."""

    def __init__(self, root: Entry, fields: dict[str, Entry]) -> None:
        self._program = program = fields.get("program")
        if "command" in fields:
            written = _written(fields["command"], program)
        elif program:
            _check_is_for_python(program)
            written = [(argument, program) for argument in _DEFAULT]
        else:
            raise root.error("The sweep needs 'program', as in `program: train.py`, or 'command'.")
        self._items = []
        for argument, entry in written:
            if program:
                is_program = argument == macros.PROGRAM
                argument = argument.replace(macros.PROGRAM, program.text())
                entry = program if is_program else entry
            with blaming(entry):
                macros.check_argument(argument)
            self._items.append((argument, entry))
        self.arguments = [argument for argument, _ in self._items]
        if not self.arguments or not self.arguments[0]:
            raise (fields.get("command") or root).error("'command' names no program.")
        if program and not any(program.text() in argument for argument in self.arguments):
            program.note("'program' is not used, as 'command' has no ${program}.")

    def check_config_names(self, space: Mapping[str, Any]) -> None:
        """Refuse a `${config.NAME}` that no parameter could give a value."""
        for argument, entry in self._items:
            for name in re.findall(r"(?<!\$)\$\{config\.([^{}]+)\}", argument):
                # What lies within a parameter's values is known only in a trial.
                if not any(f"{name}.".startswith(f"{key}.") for key in space):
                    advice = did_you_mean(name, space)
                    raise entry.error(f"There is no parameter {quoted(name)}.{advice}")

    def check_files(self, folder: str) -> None:
        """Refuse a script that is missing from the folder where the command starts."""
        before = ""
        for argument, entry in self._items:
            is_script = bool(_INTERPRETER.fullmatch(before)) and not argument.startswith("-")
            is_program_file = entry is self._program and argument.endswith((".py", ".sh"))
            if (is_script or is_program_file) and before not in _MODULE_OPTIONS:
                _check_exists(argument, entry, folder)
                if "${args}" in self.arguments and _is_hydra_script(os.path.join(folder, argument)):
                    entry.note(
                        f"{quoted(argument)} uses Hydra, which refuses the --name=value of "
                        "${args}. Write `command: ${interpreter} ${program} ${args_no_hyphens}`."
                    )
                return
            before = argument

    def check_machine(self, folder: str, variables: Mapping[str, str]) -> None:
        """Refuse an executable or a variable that this machine lacks, if trials are to run here."""
        environment = {**os.environ, **variables}
        for argument, entry in self._items:
            for name in _VARIABLE.findall(argument.replace("$${", "")):
                if name not in environment and not _is_set_for_trials(name):
                    raise entry.error(f"The variable {name} is not set. Export it first.")
        for argument, entry in self._items:
            if argument != "${env}":
                _check_executable(argument, entry, folder, environment.get("PATH", os.defpath))
                return


def _check_is_for_python(program: Entry) -> None:
    """Refuse a program that the default command would give to Python in vain."""
    suffix = os.path.splitext(program.text())[1]
    if interpreter := _OTHER_INTERPRETERS.get(suffix.lower()):
        raise program.error(
            f"Without 'command', Python would run {quoted(program.text())}. "
            f"Add `command: {interpreter} ${{program}} ${{args}}`."
        )


def _is_hydra_script(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as script:
            return bool(_HYDRA_MAIN.search(script.read(_SCRIPT_BYTES_READ)))
    except OSError:
        return False


def _is_set_for_trials(name: str) -> bool:
    prefixes = ("STEADYTUNE_", "WANDB_", "CUDA_VISIBLE_DEVICES", "MASTER_", "PET_", "OMP_")
    return name.startswith(prefixes)


def _written(command: Entry, program: Entry | None) -> list[tuple[str, Entry]]:
    if isinstance(command.content, str):
        line = command.content
        if program:
            line = line.replace(macros.PROGRAM, shlex.quote(program.text()))
        with blaming(command):
            return [(argument, command) for argument in Command(line)._arguments]
    for item in command.items():
        if not isinstance(item.content, str):
            raise item.error("Each item of 'command' must be one argument. Put this one in quotes.")
    return [(item.text(), item) for item in command.items()]


def _check_exists(path: str, entry: Entry, folder: str) -> None:
    whole = os.path.join(folder, path)
    if "${" in path or os.path.exists(whole):
        return
    beside = os.path.dirname(os.path.abspath(entry.source.path))
    if os.path.exists(os.path.join(beside, path)):
        advice = f" It is beside the sweep file, so start the command in {beside}."
    elif " " in path:
        advice = " Give each argument an item of its own in 'command'."
    else:
        advice = did_you_mean(os.path.basename(path)[:100], _names_in(os.path.dirname(whole)))
    raise entry.error(f"There is no {quoted(path)} in {os.path.abspath(folder)}.{advice}")


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _check_executable(name: str, entry: Entry, folder: str, path: str) -> None:
    if "${" in name + path or "=" in name or name.startswith("-"):
        return  # It is known only in a trial, or is for `env` to read.
    if os.sep in name:
        _check_exists(name, entry, folder)
        if not os.access(os.path.join(folder, name), os.X_OK):
            raise entry.error(f"{quoted(name)} is not executable. Run `chmod +x` on it.")
        return
    folders = [*path.split(os.pathsep), sysconfig.get_path("scripts")]
    if not shutil.which(name, path=os.pathsep.join(folders)):
        raise _not_on_path(name, entry, folder, folders)


def _not_on_path(name: str, entry: Entry, folder: str, folders: list[str]) -> TuneError:
    if " " in name:
        advice = " Give each argument an item of its own."
    elif os.path.exists(os.path.join(folder, name)):
        advice = f" For the file here, write ./{name}, or put its interpreter before it."
    else:
        advice = did_you_mean(name[:100], (each for place in folders for each in _names_in(place)))
    return entry.error(f"There is no program {quoted(name)} on PATH.{advice}")
