"""Joins the front end's files into one page, which loads nothing else."""

import base64
import hashlib
import json
import re
from importlib.resources import files
from string import Template
from typing import Any

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def page_with(content: dict[str, Any] | None) -> bytes:
    """A report with this content. Without any, the page asks the server that sent it."""
    script = "".join(_modules("main.js", seen=set()))
    page = Template(_asset("page.html")).substitute(
        script=script,
        # The browser runs this script and no other, whatever a config holds.
        hash=_hash(script),
        connections="'self'" if content is None else "'none'",
        style=_asset("page.css"),
        data=to_json(content).replace("<", "\\u003c"),  # "</script>" would end the element.
    )
    return page.encode()


def to_json(value: Any) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"))


def _modules(name: str, seen: set[str]) -> list[str]:
    """A module's source after that of all that it imports, as parts of a single module.

    A page that is opened as a file may import nothing. So the modules end up in one scope, and no
    two of them may declare the same name.
    """
    if name in seen:
        return []
    seen.add(name)
    source = _asset(name)
    imported = [part for other in _IMPORT.findall(source) for part in _modules(other, seen)]
    return [*imported, _EXPORT.sub("", _IMPORT.sub("", source))]


def _asset(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    """The form in which a Content-Security-Policy names an inline script that may run."""
    digest = hashlib.sha256(script.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
