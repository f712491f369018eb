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
_HARNESSES = ("_pytest.", "ipykernel.")  # whose handlers are not the script's


class _Handler(NamedTuple):
    kind: str  # the name of its class
    file: str | None
    level: int
    stream: str | None  # "stdout" or "stderr"
    pickled: bytes | None  # its class and attributes
    formatter: bytes | None  # for its stand-in


class _Logger(NamedTuple):
    name: str
    level: int
    propagate: bool
    disabled: bool
    filters: bytes | None
    handlers: list[int]  # by their place in the list of all handlers


class LogSetup:
    def __init__(self, survey: Survey, pack: Pack) -> None:
        root = logging.getLogger()
        self._disabled_up_to = root.manager.disable
        self._level_names = dict(logging._levelToName)
        self._captures_warnings = warnings.showwarning.__module__ == "logging"
        factory = logging.getLogRecordFactory()
        self._record_factory = None if factory is logging.LogRecord else pack(factory)
        self._handlers: list[_Handler] = []
        # By the library that sets them up as it is imported, or else by "".
        self._loggers: dict[str, list[_Logger]] = {}
        places: dict[int, int] = {}
        for logger in [root, *list(root.manager.loggerDict.values())]:
            if not isinstance(logger, logging.Logger) or not _is_set_up(logger):
                continue
            handlers = [
                each for each in logger.handlers if not type(each).__module__.startswith(_HARNESSES)
            ]
            for handler in handlers:
                if id(handler) not in places:
                    places[id(handler)] = len(self._handlers)
                    self._handlers.append(_described(handler, pack))
            described = _Logger(
                name=logger.name,
                level=logger.level,
                propagate=logger.propagate,
                disabled=logger.disabled,
                filters=pack(logger.filters) if logger.filters else None,
                handlers=[places[id(handler)] for handler in handlers],
            )
            package = logger.name.partition(".")[0]
            is_library = package in survey.modules and package not in survey.own_modules
            self._loggers.setdefault(package if is_library else "", []).append(described)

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
        for described in self._loggers[package]:
            logger = logging.getLogger(described.name)
            if logger.level != described.level:  # a change makes every logger drop its cache
                logger.setLevel(described.level)
            logger.propagate = described.propagate
            logger.disabled = described.disabled
            if described.filters and not (package and logger.filters):
                try:
                    logger.filters = main_module.loads(described.filters)
                except Exception as error:
                    tell_not_carried(f"filters on the logger {logger.name!r}", error)
            logger.handlers = [
                self._handler(place, logger, made, is_library=bool(package))
                for place in described.handlers
            ]

    def _handler(
        self, place: int, logger: logging.Logger, made: dict[int, logging.Handler], is_library: bool
    ) -> logging.Handler:
        described = self._handlers[place]
        if place not in made and (is_library or not described.pickled):
            # An import has made this one here too.
            for handler in logger.handlers:
                if _identity(handler) == described[:2] and handler not in made.values():
                    handler.setLevel(described.level)
                    made[place] = handler
                    break
        if place not in made:
            made[place] = _made(described)
        return made[place]


def _is_set_up(logger: logging.Logger) -> bool:
    if logger.name.partition(".")[0] in _NOT_CARRIED:
        return False
    has_parts = bool(logger.level or logger.handlers or logger.filters)
    return has_parts or logger.disabled or not logger.propagate or logger is logging.root


def _identity(handler: logging.Handler) -> tuple[str, str | None]:
    return type(handler).__name__, getattr(handler, "baseFilename", None)


def _described(handler: logging.Handler, pack: Pack) -> _Handler:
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
            attributes = {name: attributes[name] for name in ("level", "formatter", "filters")}
            attributes["encoding"] = getattr(stream, "encoding", None)
    elif (stream is not None and not console) or kind in ("QueueHandler", "MemoryHandler"):
        cls = None  # a copy would take records in, and nobody would ever read them
    elif kind == "RichHandler" or _is_absls_console(handler):
        cls = logging.StreamHandler
        console = "stderr"
        attributes = {name: attributes[name] for name in ("level", "formatter", "filters")}
    pickled = pack((cls, attributes)) if cls else None
    formatter = None if pickled else pack(handler.formatter)
    return _Handler(kind, file, handler.level, console, pickled, formatter)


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
    """In mode "w", the driver's next line would overwrite what trials have added."""
    with contextlib.suppress(ImportError, AttributeError, OSError, ValueError):
        import fcntl

        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _made(described: _Handler) -> logging.Handler:
    is_out_of_reach = described.file and not os.access(os.path.dirname(described.file), os.W_OK)
    if described.pickled and not is_out_of_reach:
        with contextlib.suppress(Exception):  # the stand-in says so
            cls, attributes = main_module.loads(described.pickled)
            handler: logging.Handler = object.__new__(cls)
            if described.file:
                logging.FileHandler.__init__(handler, described.file, delay=True)  # type: ignore[arg-type]
                attributes |= {"mode": "a", "delay": True}
            else:
                logging.Handler.__init__(handler)
            vars(handler).update(attributes)
            if described.stream:
                vars(handler)["stream"] = getattr(sys, described.stream)
            return handler
    return _StandIn(described)


class _StandIn(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to the trial's output in place of a handler that is out of its reach."""

    def __init__(self, described: _Handler) -> None:
        super().__init__()
        self._what = f"{described.kind} for {described.file}" if described.file else described.kind
        self.setLevel(described.level)
        with contextlib.suppress(Exception):
            self.setFormatter(main_module.loads(described.formatter or b""))

    def emit(self, record: logging.LogRecord) -> None:
        notices.tell(
            f"cannot use the script's logging handler, a {self._what}, from its own process. "
            "Those lines go to the trial's output instead. Add the handler inside the trainable."
        )
        super().emit(record)
