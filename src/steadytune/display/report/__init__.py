"""The pages about a run, which the report and the dashboard share. Nothing here unpickles.

Python gathers what there is to show as JSON, and the front end in `web/` filters and draws it. The
dashboard sends that JSON on request. The report is the same page with the JSON inside it.

- `model`: follows a run, and answers the front end's questions.
- `events` and `curves`: what it gathers from the journal, beyond the run's state.
- `verdict`: the metric that the page goes by, and the best trial.
- `header`, `rows` and `details`: the JSON of the run, of the table, and of one trial.
- `parameters`: the searched values, as cells and by their importance.
- `content`: as much of all this as fits a report.
- `page`: joins the files of `web/` into one page. `web/main.js` lists those.
"""

from pathlib import Path

from steadytune.display.report.content import content_of
from steadytune.display.report.page import page_with
from steadytune.storage.run import Run

__all__ = ["write_report"]


def write_report(
    run: Run, target: Path, *, metric: str | None = None, mode: str | None = None
) -> None:
    """Write the page to `target`. `metric` and `mode` default to the run's.

    Raises ValueError for a metric that the run's results lack, and then writes nothing.
    """
    target.write_bytes(page_with(content_of(run, metric, mode)))
