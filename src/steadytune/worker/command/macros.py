"""Checks and expands the macros in a command's arguments. Nothing here touches a file.

An argument is expanded in one pass, so what a macro puts in is never read as a macro itself.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steadytune.errors import TuneError, did_you_mean
from steadytune.worker.command import spellings
from steadytune.worker.command.spellings import Config

PROGRAM = "${program}"
JSON_FILE = "${args_json_file}"

# These become any number of arguments, so each must be a whole argument itself.
_LISTS: dict[str, Callable[[Config], list[str]]] = {
    "args": spellings.flags,
    "args_no_equals": spellings.flags_without_equals,
    "args_no_boolean_flags": spellings.flags_with_switches,
    "args_no_hyphens": spellings.overrides,
    "args_append_hydra": functools.partial(spellings.overrides, prefix="+"),
    "args_override_hydra": functools.partial(spellings.overrides, prefix="++"),
}
_WORDS = "env", "interpreter", "args_json", "args_json_file", "trial_dir", "checkpoint"
_SEED = "seed"  # a macro too, but no word that is like it counts as a slip
_PREFIXES = {"config": "config.", "envvar": "envvar:"}  # each is followed by a name
_NAMES = (*_LISTS, *_WORDS, *_PREFIXES, "program")

_MACRO = re.compile(r"\$\$\{|\$\{([^{}]*)\}")  # without its group, it is the escape
_UNCLOSED = re.compile(r"\$\{(?:config\.|envvar:|args|trial_dir|checkpoint)")
_HEAD = re.compile(r"([\w-]*)[.:]?(.*)", re.DOTALL)
# A shell's script has white space, and an override for Hydra begins with its key.
_HAS_OWN_SYNTAX = re.compile(r"\s|^[\w+~][\w+./@-]*=")
_ASSIGNMENT = re.compile(r"\w+=")
_MISSPELT = 0.8  # how like a macro's name a word must be, from 0 to 1, to be taken for a slip
_MISSING = object()


@dataclass(frozen=True)
class Values:
    """What the macros stand for in one attempt."""

    config: Config
    trial_dir: str = "${trial_dir}"
    checkpoint: str = ""
    json_file: str = JSON_FILE
    seed: str = "${seed}"
    is_repeat: bool = False  # whether the run has repeats
    # With None, `${envvar:NAME}` stays as it is. That is for showing, since it may be a secret.
    environment: Mapping[str, str] | None = field(default=None, repr=False)


def check_argument(argument: str) -> None:
    """Raise ValueError unless each `${...}` is a macro, or is plainly for the program to read."""
    if "\0" in argument:
        raise ValueError(f"An argument cannot hold a zero byte, as {argument!r} does.")
    for match in _MACRO.finditer(argument):
        name = match[1]
        if name is None or _is_word(name):
            continue
        if name == "program":
            raise ValueError(
                "${program} stands for the `program` of a sweep file, and there is none. "
                "Write the script's path in its place."
            )
        if name not in _LISTS:
            _check_unknown(name, argument)
        elif match[0] != argument:
            raise ValueError(
                f"{match[0]} becomes several arguments, so it cannot be part of {argument!r}. "
                f"Give it as one of its own. For a shell: sh -c 'program \"$@\"' sh {match[0]}"
            )
    if _UNCLOSED.search(_MACRO.sub("", argument)):
        raise ValueError(f"A macro in {argument!r} lacks its closing brace.")


def _is_word(name: str) -> bool:
    """Whether it names a macro that may be anywhere in an argument."""
    has_prefix = name.startswith(tuple(_PREFIXES.values())) and name not in _PREFIXES.values()
    return has_prefix or name in _WORDS or name == _SEED


def _check_unknown(name: str, argument: str) -> None:
    import difflib

    head, rest = _HEAD.findall(name)[0]
    is_misspelt = difflib.get_close_matches(head, _NAMES, cutoff=_MISSPELT)
    if not is_misspelt and _HAS_OWN_SYNTAX.search(argument):
        return
    if head == "env" and rest:
        nearest = "envvar"
    elif is_misspelt:
        nearest = is_misspelt[0]
    elif name.isupper():
        nearest, rest = "envvar", name
    elif similar := difflib.get_close_matches(head, _NAMES):
        nearest = similar[0]
    else:
        nearest, rest = "config", name
    meant = _PREFIXES[nearest] + (rest or "NAME") if nearest in _PREFIXES else nearest
    raise ValueError(
        f"${{{name}}} is not a macro. Did you mean ${{{meant}}}? "
        f"To pass it on as it is, write $${{{name}}}."
    )


def expand(arguments: Sequence[str], values: Values) -> list[str]:
    """The command line for one attempt. Raises `TuneError` for a name that has no value."""
    expanded: list[str] = []
    for argument in arguments:
        match = _MACRO.fullmatch(argument)
        name = match[1] if match else None
        if name in _LISTS:
            expanded += _LISTS[name](values.config)
        elif name == "interpreter" and not all(map(_only_sets_variables, expanded)):
            expanded.append("python")  # a launcher such as `uv run` chooses which
        else:
            expanded.append(expand_text(argument, values))
    return expanded


def expand_text(text: str, values: Values) -> str:
    """Expand the macros that stand for one piece of text, and leave any other `${...}`."""
    return _MACRO.sub(lambda match: _text_for(match, values), text)


def _only_sets_variables(word: str) -> bool:
    return os.path.basename(word) == "env" or bool(_ASSIGNMENT.match(word))


def _text_for(match: re.Match[str], values: Values) -> str:
    name = match[1]
    if name is None:
        return "${"
    if name.startswith("config."):
        return spellings.as_text(_config_value(values.config, name.removeprefix("config.")))
    if name.startswith("envvar:") and values.environment is not None:
        variable = name.removeprefix("envvar:")
        if variable not in values.environment:
            raise TuneError(
                f"The command has {match[0]}, but {variable} is not set where the trial runs. "
                "Export it, or give it in the command's env."
            )
        return values.environment[variable]
    if name == _SEED:
        # Without repeats, Hydra's `model.seed=${seed}` and a shell's variable keep their meaning.
        is_programs_own = _HAS_OWN_SYNTAX.search(match.string) and not values.is_repeat
        return match[0] if is_programs_own else values.seed
    if name == "args_json":
        return spellings.as_json(values.config)
    words = {
        "env": "/usr/bin/env",
        "interpreter": sys.executable,
        "args_json_file": values.json_file,
        "trial_dir": values.trial_dir,
        "checkpoint": values.checkpoint,
    }
    return words.get(name, match[0])


def _config_value(config: Config, name: str) -> Any:
    value = _look_up(config, name)
    if value is _MISSING:
        known = _dotted_names(config)
        fix = did_you_mean(name, known) or f" It has: {', '.join(known) or 'nothing'}."
        raise TuneError(f"The command has ${{config.{name}}}, but the config has no {name!r}.{fix}")
    return value


def _look_up(node: Any, name: str) -> Any:
    """Each dot is part of a key, or else reaches into a dict or a list. A whole key wins."""
    if isinstance(node, list | tuple):
        node = dict(enumerate(node))
    if not isinstance(node, Mapping):
        return _MISSING
    items = {str(key): item for key, item in node.items()}
    if name in items:
        return items[name]
    for key, item in items.items():
        if name.startswith(f"{key}."):
            value = _look_up(item, name.removeprefix(f"{key}."))
            if value is not _MISSING:
                return value
    return _MISSING


def _dotted_names(config: Config) -> list[str]:
    names = []
    for key, item in config.items():
        inner = _dotted_names(item) if isinstance(item, Mapping) else []
        names += [f"{key}.{name}" for name in inner] or [str(key)]
    return names
