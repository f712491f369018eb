"""One run as one HTML page, which needs no network. Writing it unpickles nothing.

Python decides what the page shows and embeds that as JSON, and the page's scripts draw it.

- `content`: the JSON, with the page's header and its table of trials.
- `scored_run`: reads the run, and ranks its trials by the chosen metric.
- `plots`: the data of each plot.
- `observers`: what is gathered from the journal, such as attempts and learning curves.
- `parameters`: the searched values, as cells, as axes and by their importance.
- `page.html` and `page.css`: the template and its style.
- `page.js` fills in the header and the table, and `plots.js` draws with Plotly.
"""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template

from steadytune.display.report.content import content_of
from steadytune.errors import missing_extra
from steadytune.storage.run import Run

__all__ = ["write_report"]


def write_report(
    run: Run, target: Path, *, metric: str | None = None, mode: str | None = None
) -> None:
    """Write the page to `target`. `metric` and `mode` default to the run's.

    Raises ValueError for a metric that the run's results lack, and then writes nothing.
    """
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise missing_extra("plotly", "The HTML report", "report") from None

    data = json.dumps(content_of(run, metric, mode), allow_nan=False, separators=(",", ":"))
    scripts = {"plotly": get_plotlyjs(), "script": _asset("page.js") + _asset("plots.js")}
    page = Template(_asset("page.html")).substitute(
        scripts,
        # The browser runs these two scripts and no other, whatever a config holds.
        hashes=" ".join(map(_hash, scripts.values())),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),  # A "</script>" in a value would end the element.
    )
    target.write_bytes(page.encode())


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    """The form in which a Content-Security-Policy names an inline script that may run."""
    digest = hashlib.sha256(script.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
