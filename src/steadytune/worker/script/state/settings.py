"""Settings of a whole process, such as NumPy's handling of errors and the warnings filters."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from steadytune.worker import notices
from steadytune.worker.script.imports import when_imported


class _Setting(NamedTuple):
    """How to read one setting from a module in the driver, and to write it in a trial."""

    module: str
    read: Callable[[Any], Any]  # from the module, as plain data
    write: Callable[[Any, Any], object]


def _read_print_options(numpy: Any) -> dict[str, Any]:
    options = numpy.get_printoptions()
    return {name: value for name, value in options.items() if isinstance(value, int | str)}


def _write_default_device(torch: Any, device: str) -> None:
    torch.set_default_device(None if device == "cpu" else device)


def _read_default_device(torch: Any) -> str:
    """Not `get_default_device`, which would open the GPU to learn its index."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return str(context.device) if context else "cpu"


def _read_start_method(multiprocessing: Any) -> str | None:
    """The script's choice. The default may only have come about by being used."""
    method: str | None = multiprocessing.get_start_method(allow_none=True)
    is_default = method == multiprocessing.get_all_start_methods()[0]
    return None if is_default or multiprocessing.parent_process() else method


def _read_pandas_options(pandas: Any) -> dict[str, Any]:
    """Those that differ from their defaults. A notebook's terminal is of no use to a trial."""
    config = pandas._config.config
    options = {}
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.__getitem__, name.split("."), config._global_config)
        if isinstance(value, int | float | str | None) and value != option.defval:
            options[name] = value
    return options


def _write_pandas_options(pandas: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        pandas.set_option(name, value)


def _write_decimals(decimal: Any, context: tuple[int, str]) -> None:
    precision, rounding = context
    decimal.getcontext().prec = precision
    decimal.getcontext().rounding = rounding


def _attribute(module: str, name: str) -> _Setting:
    return _Setting(
        module,
        read=lambda owner: getattr(owner, name),
        write=lambda owner, value: setattr(owner, name, value),
    )


def _accessors(module: str, getter: str, setter: str) -> _Setting:
    return _Setting(
        module,
        read=lambda owner: getattr(owner, getter)(),
        write=lambda owner, value: getattr(owner, setter)(value),
    )


# By the name that a warning gives the setting. To carry another one, add it here.
_SETTINGS = {
    "recursion limit": _accessors("sys", "getrecursionlimit", "setrecursionlimit"),
    "timeout of sockets": _accessors("socket", "getdefaulttimeout", "setdefaulttimeout"),
    "decimal context": _Setting(
        "decimal",
        read=lambda decimal: (decimal.getcontext().prec, decimal.getcontext().rounding),
        write=_write_decimals,
    ),
    "start method of multiprocessing": _Setting(
        "multiprocessing",
        read=_read_start_method,
        write=lambda multiprocessing, method: multiprocessing.set_start_method(method, force=True),
    ),
    "numpy.seterr": _Setting(
        "numpy",
        read=lambda numpy: numpy.geterr(),
        write=lambda numpy, modes: numpy.seterr(**modes),
    ),
    "numpy.set_printoptions": _Setting(
        "numpy",
        read=_read_print_options,
        write=lambda numpy, options: numpy.set_printoptions(**options),
    ),
    "pandas options": _Setting("pandas", read=_read_pandas_options, write=_write_pandas_options),
    "sklearn.set_config": _Setting(
        "sklearn",
        read=lambda sklearn: sklearn.get_config(),
        write=lambda sklearn, config: sklearn.set_config(**config),
    ),
    "torch.set_default_dtype": _Setting(
        "torch",
        read=lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        write=lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "torch.set_default_device": _Setting("torch", _read_default_device, _write_default_device),
    "torch.use_deterministic_algorithms": _Setting(
        "torch",
        read=lambda torch: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        write=lambda torch, flags: torch.use_deterministic_algorithms(flags[0], warn_only=flags[1]),
    ),
    "torch.set_grad_enabled": _accessors("torch", "is_grad_enabled", "set_grad_enabled"),
    "anomaly detection of PyTorch": _accessors(
        "torch", "is_anomaly_enabled", "set_anomaly_enabled"
    ),
    "torch.set_float32_matmul_precision": _accessors(
        "torch", "get_float32_matmul_precision", "set_float32_matmul_precision"
    ),
    "cudnn.enabled": _attribute("torch.backends.cudnn", "enabled"),
    "cudnn.allow_tf32": _attribute("torch.backends.cudnn", "allow_tf32"),
    "mkldnn.enabled": _attribute("torch.backends.mkldnn", "enabled"),
    "cudnn.benchmark": _attribute("torch.backends.cudnn", "benchmark"),
    "cudnn.deterministic": _attribute("torch.backends.cudnn", "deterministic"),
    "keras.config.set_floatx": _accessors("keras.src.backend.config", "floatx", "set_floatx"),
}


def tell_not_carried(what: str, error: Exception) -> None:
    """Warn that the trial runs without some part of the script's state."""
    notices.tell(
        f"runs without the script's {what}, which could not be repeated in its process "
        f"({type(error).__name__}: {error}). Set that up inside the trainable."
    )


class Settings:
    """The driver's values, for the libraries that it has imported."""

    def __init__(self) -> None:
        self._values = {}
        for name, setting in _SETTINGS.items():
            module = sys.modules.get(setting.module)
            if module:
                with contextlib.suppress(Exception):  # this version of the library lacks it
                    self._values[name] = setting.read(module)
        # A category goes by its name: importing its library could take a trial seconds.
        self._filters = [
            (action, message, (category.__module__, category.__qualname__), module, line)
            for action, message, category, module, line in warnings.filters
            if isinstance(category, type)
        ]

    def apply(self) -> None:
        for name, value in self._values.items():
            when_imported(_SETTINGS[name].module, functools.partial(_write, name, value))
        warnings.resetwarnings()
        warnings.filters.extend(self._real_filters)  # type: ignore[attr-defined]

    @functools.cached_property
    def _real_filters(self) -> list[tuple[Any, ...]]:
        return [
            (action, message, _category(*name), module, line)
            for action, message, name, module, line in self._filters
        ]


def _write(name: str, value: Any, module: Any) -> None:
    setting = _SETTINGS[name]
    try:
        if setting.read(module) != value:
            setting.write(module, value)
    except Exception as error:
        tell_not_carried(name, error)


class _ByName(type):
    """The type of a stand-in for a category, which matches the real one and its subclasses."""

    def __subclasscheck__(cls, other: type) -> bool:
        name = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == name for base in other.__mro__)


def _category(module: str, name: str) -> type:
    """The warning class of this name if its module is imported, or else a stand-in."""
    found = None if module == "__main__" else getattr(sys.modules.get(module), name, None)
    return found or _ByName(name, (Warning,), {"__module__": module})
