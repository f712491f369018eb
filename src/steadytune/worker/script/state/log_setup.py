"""The script's logging: levels, filters and handlers.

What a handler wrote to the console goes to the trial's output. What it wrote to a file is appended
to that same file. A handler that cannot work in another process is replaced by one that says so.
"""

import contextlib
import functools
import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from steadytune.worker import notices
from steadytune.worker.script import main_module
from steadytune.worker.script.imports import when_imported
from steadytune.worker.script.state.settings import tell_not_carried
from steadytune.worker.script.state.survey import Survey

Pack = Callable[[Any], bytes | None]  # a pickle, or None if the value has none

_NOT_CARRIED = ("steadytune", "ray")  # loggers that serve the driver
_HARNESSES = ("_pytest.", "ipykernel.")  # their handlers are not the script's
_BASIC_ATTRIBUTES = ("level", "formatter", "filters")  # what a simpler handler takes over


class _HandlerSpec(NamedTuple):
    """One of the driver's handlers, as plain data and pickles."""

    kind: str  # the name of its class
    file: str | None
    level: int
    stream: str | None  # "stdout" or "stderr"
    pickled: bytes | None  # its class and attributes
    formatter: bytes | None  # pickled apart for a `_StandIn`, if the handler itself cannot be


class _LoggerSpec(NamedTuple):
    """One of the driver's loggers, as plain data and pickles."""

    name: str
    level: int
    propagate: bool
    disabled: bool
    filters: bytes | None
    handlers: list[int]  # indexes into the list of all handlers


class LogSetup:
    """Reads the driver's logging when it is made. `apply` repeats that in a worker."""

    def __init__(self, survey: Survey, pack: Pack) -> None:
        root = logging.getLogger()
        self._disabled_up_to = root.manager.disable
        self._level_names = dict(logging._levelToName)
        self._captures_warnings = warnings.showwarning.__module__ == "logging"
        factory = logging.getLogRecordFactory()
        self._record_factory = None if factory is logging.LogRecord else pack(factory)
        self._handlers: list[_HandlerSpec] = []
        # By the library that sets them up as it is imported, or else by "".
        self._loggers: dict[str, list[_LoggerSpec]] = {}
        indexes: dict[int, int] = {}  # by a handler's id, since loggers may share one
        for logger in [root, *list(root.manager.loggerDict.values())]:
            if not isinstance(logger, logging.Logger) or not _is_set_up(logger):
                continue
            handlers = [
                each for each in logger.handlers if not type(each).__module__.startswith(_HARNESSES)
            ]
            for handler in handlers:
                if id(handler) not in indexes:
                    indexes[id(handler)] = len(self._handlers)
                    self._handlers.append(_describe_handler(handler, pack))
            spec = _LoggerSpec(
                name=logger.name,
                level=logger.level,
                propagate=logger.propagate,
                disabled=logger.disabled,
                filters=pack(logger.filters) if logger.filters else None,
                handlers=[indexes[id(handler)] for handler in handlers],
            )
            package = logger.name.partition(".")[0]
            is_library = package in survey.modules and package not in survey.own_modules
            self._loggers.setdefault(package if is_library else "", []).append(spec)

    def apply(self) -> None:
        for level, name in self._level_names.items() - logging._levelToName.items():
            logging.addLevelName(level, name)
        logging.captureWarnings(self._captures_warnings)
        if self._record_factory:
            logging.setLogRecordFactory(main_module.loads(self._record_factory))
        if logging.root.manager.disable != self._disabled_up_to:
            logging.disable(self._disabled_up_to)
        made: dict[int, logging.Handler] = {}
        for package in self._loggers:
            when_imported(package or "logging", functools.partial(self._set_up, package, made))

    def _set_up(self, package: str, made: dict[int, logging.Handler], module: object) -> None:
        """Set up one package's loggers. `made` has this trial's handlers so far, by index."""
        for spec in self._loggers[package]:
            logger = logging.getLogger(spec.name)
            if logger.level != spec.level:  # a change makes every logger drop its cache
                logger.setLevel(spec.level)
            logger.propagate = spec.propagate
            logger.disabled = spec.disabled
            if spec.filters and not package:
                logger.filters = _load_filters(logger.name, spec.filters)
            elif spec.filters and not logger.filters:
                logger.addFilter(_FiltersOnDemand(logger.name, spec.filters))
            logger.handlers = [
                self._handler(index, logger, made, is_library=bool(package))
                for index in spec.handlers
            ]

    def _handler(
        self, index: int, logger: logging.Logger, made: dict[int, logging.Handler], is_library: bool
    ) -> logging.Handler:
        """The trial's version of a handler: one that the logger already has, or a new one."""
        spec = self._handlers[index]
        if index not in made and (is_library or not spec.pickled):
            # An import may have made the same handler in this process.
            for handler in logger.handlers:
                if _identity(handler) == (spec.kind, spec.file) and handler not in made.values():
                    handler.setLevel(spec.level)
                    made[index] = handler
                    break
        if index not in made:
            made[index] = _make_handler(spec)
        return made[index]


def _is_set_up(logger: logging.Logger) -> bool:
    """Whether a logger is to be carried: the root, and any that differs from a new one."""
    if logger.name.partition(".")[0] in _NOT_CARRIED:
        return False
    has_parts = bool(logger.level or logger.handlers or logger.filters)
    return has_parts or logger.disabled or not logger.propagate or logger is logging.root


def _identity(handler: logging.Handler) -> tuple[str, str | None]:
    return type(handler).__name__, getattr(handler, "baseFilename", None)


def _describe_handler(handler: logging.Handler, pack: Pack) -> _HandlerSpec:
    """Describe a handler, or a simpler one that writes to the same place from a trial."""
    kind, file = _identity(handler)
    cls: type | None = type(handler)
    attributes = {name: value for name, value in vars(handler).items() if name != "lock"}
    stream = attributes.pop("stream", None)
    console = _console_name(stream)
    path = getattr(stream, "name", None)
    if not file and not console and isinstance(path, str) and os.path.isfile(path):
        file = os.path.abspath(path)
    if file:
        _append_only(stream)
        # Rotation is the driver's job alone, or processes would rename each other's files.
        if not isinstance(handler, logging.FileHandler) or hasattr(handler, "doRollover"):
            cls = logging.FileHandler
            attributes = {name: attributes[name] for name in _BASIC_ATTRIBUTES}
            attributes["encoding"] = getattr(stream, "encoding", None)
    elif (stream is not None and not console) or kind in ("QueueHandler", "MemoryHandler"):
        cls = None  # a copy would take records in, and nobody would ever read them
    elif kind == "RichHandler" or _is_absls_console(handler):
        cls = logging.StreamHandler
        console = "stderr"
        attributes = {name: attributes[name] for name in _BASIC_ATTRIBUTES}
    pickled = pack((cls, attributes)) if cls else None
    formatter = None if pickled else pack(handler.formatter)
    return _HandlerSpec(
        kind=kind,
        file=file,
        level=handler.level,
        stream=console,
        pickled=pickled,
        formatter=formatter,
    )


def _is_absls_console(handler: Any) -> bool:
    """`absl.app.run` installs a handler that only passes records on to another."""
    if type(handler).__name__ != "ABSLHandler":
        return False
    return _console_name(handler.python_handler.stream) is not None


def _console_name(stream: Any) -> str | None:
    if stream is None:
        return None
    if stream in (sys.stdout, sys.__stdout__):
        return "stdout"
    return "stderr" if stream in (sys.stderr, sys.__stderr__) else None


def _append_only(stream: Any) -> None:
    """Make the driver append. In mode "w", its next line would overwrite the trials' lines."""
    with contextlib.suppress(ImportError, AttributeError, OSError, ValueError):
        import fcntl

        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _make_handler(spec: _HandlerSpec) -> logging.Handler:
    """In a trial: rebuild a handler without its `__init__`, or else make a stand-in."""
    is_out_of_reach = spec.file and not os.access(os.path.dirname(spec.file), os.W_OK)
    if spec.pickled and not is_out_of_reach:
        with contextlib.suppress(Exception):  # the stand-in warns once it is used
            cls, attributes = main_module.loads(spec.pickled)
            handler: logging.Handler = object.__new__(cls)
            if spec.file:
                logging.FileHandler.__init__(handler, spec.file, delay=True)  # type: ignore[arg-type]
                attributes |= {"mode": "a", "delay": True}
            else:
                logging.Handler.__init__(handler)
            vars(handler).update(attributes)
            if spec.stream:
                vars(handler)["stream"] = getattr(sys, spec.stream)
            return handler
    return _StandIn(spec)


def _load_filters(logger_name: str, pickled: bytes) -> list[Any]:
    try:
        return list(main_module.loads(pickled))
    except Exception as error:
        tell_not_carried(f"filters on the logger {logger_name!r}", error)
        return []


class _FiltersOnDemand(logging.Filterer):
    """The filters on a library's logger, which are loaded for the first record.

    They may be from another library, as MLflow's on urllib3 is, which takes seconds to import.
    """

    def __init__(self, logger_name: str, pickled: bytes) -> None:
        super().__init__()
        self._logger_name = logger_name
        self._pickled = pickled
        self._is_loaded = False

    def filter(self, record: logging.LogRecord) -> Any:
        if not self._is_loaded:
            self.filters = _load_filters(self._logger_name, self._pickled)
            self._is_loaded = True
        return super().filter(record)


class _StandIn(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to the trial's output in place of a handler that is out of its reach."""

    def __init__(self, spec: _HandlerSpec) -> None:
        super().__init__()
        self._what = f"{spec.kind} for {spec.file}" if spec.file else spec.kind
        self.setLevel(spec.level)
        # Loading it may import a library, so that waits until there is a record to format.
        self._pickled_formatter = spec.formatter

    def emit(self, record: logging.LogRecord) -> None:
        pickled = self._pickled_formatter
        self._pickled_formatter = None
        if pickled and not self.formatter:
            with contextlib.suppress(Exception):
                self.setFormatter(main_module.loads(pickled))
        notices.tell(
            f"cannot use the script's logging handler, a {self._what}, from its own process. "
            "Those lines go to the trial's output instead. Add the handler inside the trainable."
        )
        super().emit(record)
