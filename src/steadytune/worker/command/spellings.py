"""Writes a config for a command line: as flags, as Hydra's overrides or as JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

Config = Mapping[Any, Any]

# What Hydra's grammar takes without quotes, and what is plainly written in that grammar already.
_BARE_FOR_HYDRA = re.compile(r"(?! )(?:[\w/:+.%*@?| -]|\$\{[^{}]*\}|\$)*(?<! )", re.ASCII)
_HYDRAS_OWN = re.compile(r"""\[.*\]|\{\s*(?:[^'"{}:]+:.*)?\}|'[^']*'|"[^"]*\"""")
_QUOTE_OR_BRACKET = re.compile(r"""'[^']*'|"[^"]*"|[][{}]""")
_BACKSLASHES_BEFORE_A_QUOTE = re.compile(r"(?<!\\)(\\*+)(?='|\Z)")


def as_text(value: Any) -> str:
    return str(_builtin(value))


def as_json(config: Config) -> str:
    return json.dumps(_builtin(config), default=str)


def flags(config: Config) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in config.items()]


def flags_without_equals(config: Config) -> list[str]:
    return [word for name, value in config.items() for word in (f"--{name}", as_text(value))]


def flags_with_switches(config: Config) -> list[str]:
    """True is a flag with no value, and False is no flag at all."""
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in _builtin(config).items()
        if value is not False
    ]


def overrides(config: Config, prefix: str = "") -> list[str]:
    """One override for each leaf, since Hydra cannot read a dict as Python writes it."""
    return [f"{prefix}{name}={_for_hydra(value)}" for name, value in _leaves(_builtin(config))]


def _leaves(config: Config, path: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{path}{name}.")
        else:
            yield f"{path}{name}", value


def _for_hydra(value: Any, is_inside: bool = False) -> str:
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_for_hydra(item, is_inside=True) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{name}: {_for_hydra(item, is_inside=True)}" for name, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    text = str(value)
    if isinstance(value, int | float):
        return text
    if not is_inside and (_BARE_FOR_HYDRA.fullmatch(text) or _is_hydras_own(text)):
        return text
    escaped = _BACKSLASHES_BEFORE_A_QUOTE.sub(r"\1\1", text).replace("'", r"\'")
    return f"'{escaped}'"


def _is_hydras_own(text: str) -> bool:
    """Whether it is one list, dict or quoted text. A template such as `[CLS] a [SEP]` is not."""
    if not _HYDRAS_OWN.fullmatch(text):
        return False
    depth = 0
    for mark in _QUOTE_OR_BRACKET.finditer(text):
        depth += (mark[0] in ("[", "{")) - (mark[0] in ("]", "}"))
        if depth == 0:
            return mark.end() == len(text)
    return False


def _builtin(value: Any) -> Any:
    """NumPy's values as Python's, or a list would show `np.float64(0.1)`."""
    if isinstance(value, Mapping):
        return {_builtin(name): _builtin(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_builtin(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value.tolist() if type(value).__module__ == "numpy" else value
