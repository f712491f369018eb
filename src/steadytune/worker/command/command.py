"""`Command`: a trainable that runs a program."""

import contextlib
import dataclasses
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from steadytune.errors import refuses_unknown_arguments
from steadytune.storage.layout import WORKING
from steadytune.worker import session as sessions
from steadytune.worker.command import macros, spellings, terminals
from steadytune.worker.command.patterns import compile_patterns
from steadytune.worker.command.program import Program
from steadytune.worker.descendants.rendezvous import follow_chosen_port
from steadytune.worker.ray_patch import switch

Word = str | int | float | os.PathLike[str]

_JSON_FILE = "args.json"
_SCRIPT = re.compile(r"[^\s=]+\.(py|sh|bash|R|r|jl|js|lua|pl|rb)")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
# An operator that is a word by itself, or a redirection with its target, as in `2>/dev/null`.
_SHELL_OPERATOR = re.compile(r"\|[|&]?|&&?|;|<|[\d&]?>.*")


@refuses_unknown_arguments
class Command:
    r"""A trainable that runs a program, once for each attempt.

    `args` is a list, or a string that is split as a shell would. No shell runs. Macros such as
    `${args}`, `${config.lr}`, `${trial_dir}` and `${checkpoint}` are filled in for each trial.
    `env` adds to the environment, and `cwd` replaces the launch directory.

    The program reports with `steadytune.report` or `steadytune send`. If it cannot be changed,
    `metrics` has a pattern for each metric, with one group, to find in its output.

        Tuner(Command("python train.py ${args}", metrics={"loss": r"val_loss=(\S+)"}))
    """

    def __init__(
        self,
        args: str | Sequence[Word],
        *,
        env: Mapping[str, Word | None] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        metrics: Mapping[str, str | re.Pattern[str]] | None = None,
    ) -> None:
        self._arguments = _as_arguments(args)
        self._variables = _as_variables({} if env is None else env)
        if not isinstance(cwd, str | os.PathLike | None):
            raise TypeError(f"cwd must be a folder's path, not {cwd!r}.")
        self._cwd = "" if cwd is None else os.fspath(cwd)
        self._patterns = compile_patterns({} if metrics is None else metrics)
        self.__name__ = _name_of(self._arguments)

    def __repr__(self) -> str:
        return f"Command({shlex.join(self._arguments)!r})"

    def __call__(self, config: Mapping[Any, Any]) -> None:
        """Run the program with this config, and raise if it fails."""
        session = sessions.current
        with contextlib.ExitStack() as cleanup:
            if session:
                session.has_unread_checkpoint = False  # the program is told of it
                trial_dir = session.start.folder
            else:
                trial_dir = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="steadytune-"))
            files = Path(trial_dir, WORKING)
            files.mkdir(exist_ok=True)
            values = macros.Values(
                config=config,
                trial_dir=trial_dir,
                checkpoint=(session and session.start.checkpoint) or "",
                json_file=str(files / _JSON_FILE),
                seed=str(session.start.seed if session else 0),
                is_repeat=session is not None and session.start.repeat is not None,
            )
            launch_dir = session.setup.launch_dir if session else os.getcwd()
            self._program(values, files, launch_dir).run()

    def _prepare(self, config: Mapping[Any, Any], files: Path, environment: dict[str, str]) -> None:
        """For a subclass: change one attempt's `environment`, and write into the trial's `files`.

        It runs in the worker. `environment` is all that the program will get, `env` included.
        """

    def _program(self, values: macros.Values, files: Path, launch_dir: str) -> Program:
        cwd = os.path.expanduser(macros.expand_text(self._cwd, _with(values, os.environ)))
        folder = os.path.join(launch_dir, cwd) if cwd else launch_dir
        environment = self._environment(values, folder)
        self._prepare(values.config, files, environment)
        if any(macros.JSON_FILE in (text or "") for text in self._texts()):
            Path(values.json_file).write_text(spellings.as_json(values.config))
        return Program(
            arguments=macros.expand(self._arguments, _with(values, environment)),
            shown=macros.expand(self._arguments, values),
            environment=environment,
            folder=folder,
            patterns=self._patterns,
        )

    def _texts(self) -> list[str | None]:
        return [*self._arguments, *self._variables.values()]

    def _environment(self, values: macros.Values, folder: str) -> dict[str, str]:
        # Without PYTHONUNBUFFERED, a program that is killed would lose the end of its output.
        environment = {**os.environ, "PWD": os.path.abspath(folder), "PYTHONUNBUFFERED": "1"}
        if self._patterns:
            environment |= terminals.VARIABLES
        for name, text in self._variables.items():
            if text is None:
                environment.pop(name, None)
            else:
                environment[name] = macros.expand_text(text, _with(values, os.environ))
        follow_chosen_port(environment)
        switch.pass_on(environment)  # `env` may have replaced PYTHONPATH
        # Last on PATH, so that it changes no program that is found already.
        path = environment.get("PATH") or os.defpath
        scripts = _scripts_folder()
        if scripts not in path.split(os.pathsep):
            environment["PATH"] = path + os.pathsep + scripts
        return environment


def _with(values: macros.Values, environment: Mapping[str, str]) -> macros.Values:
    return dataclasses.replace(values, environment=environment)


def _scripts_folder() -> str:
    """Where the `steadytune` command is installed for this interpreter."""
    beside = os.path.dirname(sys.executable)
    if os.path.exists(os.path.join(beside, "steadytune")):
        return beside
    import sysconfig

    for_user = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    is_users = os.path.exists(os.path.join(for_user, "steadytune"))
    return for_user if is_users else sysconfig.get_path("scripts")


def _as_arguments(args: object) -> list[str]:
    if isinstance(args, str):
        arguments = _split(args)
    elif isinstance(args, Sequence) and not isinstance(args, bytes):
        arguments = [_as_text(word, "An argument") for word in args]
    else:
        raise TypeError(f"A command is a string or a list of arguments, not {args!r}.")
    if not arguments or not arguments[0]:
        raise ValueError('A command needs a program, as in Command("python train.py ${args}").')
    for argument in arguments:
        macros.check_argument(argument)
    return arguments


def _split(line: str) -> list[str]:
    """Split a command line, and refuse what only a shell could carry out."""
    line = line.replace("\\\n", "")
    try:
        arguments = shlex.split(line)
    except ValueError as error:
        raise ValueError(f"Cannot split the command {line!r}: {str(error).lower()}.") from None
    for word in _QUOTED.sub("...", line).split():
        if _SHELL_OPERATOR.fullmatch(word):
            raise ValueError(
                f"No shell runs a command, so {word} would be an argument like any other. "
                "Use sh -c '...', or put it in quotes."
            )
    if arguments and re.match(r"\w+=", arguments[0]):
        name = arguments[0].partition("=")[0]
        raise ValueError(f"No shell runs a command, so set {name} with env={{{name!r}: ...}}.")
    return arguments


def _as_variables(env: object) -> dict[str, str | None]:
    """Its errors show no value, which may be a secret."""
    if not isinstance(env, Mapping):
        raise TypeError(f"env must be a dict, not a {type(env).__name__}.")
    variables = {}
    for name, value in env.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
            raise ValueError("Each key of env must be a variable's name, which has no '='.")
        text = None if value is None else _as_text(value, f"env[{name!r}]")
        if text and "\0" in text:
            raise ValueError(f"env[{name!r}] cannot hold a zero byte.")
        variables[name] = text
    return variables


def _as_text(word: object, what: str) -> str:
    if isinstance(word, os.PathLike):
        return os.fsdecode(word)
    if isinstance(word, str | int | float):
        return str(word)
    raise TypeError(
        f"{what} must be text, a number or a path, not a {type(word).__name__}. "
        "To tune a value, put it in param_space, and write ${config.NAME} here."
    )


def _name_of(arguments: list[str]) -> str:
    """The script's or the module's name if there is one, and else the program's."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if _SCRIPT.fullmatch(argument):
            return _as_name(PurePath(argument).stem)
        if before == "-m" and re.fullmatch(r"[\w.]+", argument) and "torch." not in argument:
            return argument
    programs = [word for word in arguments if word != "${env}" and "=" not in word]
    program = programs[0].replace("${interpreter}", "python") if programs else ""
    # A resume must find the same name under another version of Python.
    return _as_name(re.sub(r"^python[\d.]*$", "python", PurePath(program).name))


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).strip("_.") or "command"
