"""`CLIReporter`: the choice of columns for the table of trials."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from steadytune.errors import check_mode, check_number, refuses_unknown_arguments

Columns = Sequence[str] | Mapping[str, str] | None


@refuses_unknown_arguments
@dataclass
class CLIReporter:
    """Chooses what the table shows. With one, a log gets the table too.

    Columns are flat names, or a dict from each name to its title.

        RunConfig(progress_reporter=CLIReporter(metric_columns=["loss"], parameter_columns=["lr"]))
    """

    _: KW_ONLY
    metric_columns: Columns = None
    parameter_columns: Columns = None
    max_progress_rows: int = 20
    max_column_length: int = 40
    max_report_frequency: float = 5
    infer_limit: int = 4
    print_intermediate_tables: bool | None = None
    metric: str | None = None
    mode: str | None = None
    sort_by_metric: bool = False

    def __post_init__(self) -> None:
        for name in ("metric_columns", "parameter_columns"):
            given = getattr(self, name)
            is_names = isinstance(given, list | tuple | Mapping) and set(map(type, given)) <= {str}
            if given is not None and not is_names:
                raise TypeError(f"{name} must be a list of names, or a dict from names to titles.")
        check_number("max_progress_rows", self.max_progress_rows, least=0, whole=True)
        check_number("max_column_length", self.max_column_length, least=4, whole=True)
        check_number("max_report_frequency", self.max_report_frequency, above=0)
        check_number("infer_limit", self.infer_limit, least=0, whole=True)
        check_mode("mode", self.mode)

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        self.metric_columns = titles(self.metric_columns) | {metric: representation or metric}

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        added = {parameter: representation or parameter}
        self.parameter_columns = titles(self.parameter_columns) | added


JupyterNotebookReporter = CLIReporter  # the display finds out by itself where it is


def titles(columns: Columns) -> dict[str, str]:
    return dict(columns) if isinstance(columns, Mapping) else {name: name for name in columns or ()}
