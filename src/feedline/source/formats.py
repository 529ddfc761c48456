"""A package with a module for each format, which is how readers and exporters are both found."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from feedline.errors import UsageError


@dataclass(frozen=True)
class Formats:
    package: ModuleType
    purpose: str
    """For messages: `read` or `export`."""

    def names(self) -> list[str]:
        return [format_name(module.name) for module in pkgutil.iter_modules(self.package.__path__)]

    def listed(self) -> str:
        return ", ".join(self.names())

    def module(self, format: str) -> ModuleType:
        if format.lower().replace("_", "-") not in self.names():
            raise UsageError(f"{format!r} is not a format to {self.purpose}; the formats are {self.listed()}")
        return import_module(f"{self.package.__name__}.{format.lower().replace('-', '_')}")


def format_name(module_name: str) -> str:
    return module_name.rpartition(".")[2].replace("_", "-")


def check_options(entry: Callable[..., object], options: Iterable[str], *common: str) -> None:
    """A format's options are the arguments of its `entry` after the first, and those in `common`."""
    parameters = list(inspect.signature(entry).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    known = sorted({*common, *(parameter.name for parameter in parameters)})
    if unknown := sorted(set(options).difference(known)):
        others = f"; it has {', '.join(known)}" if known else ""
        raise UsageError(f"the format {format_name(entry.__module__)} has no option {unknown[0]!r}{others}")
