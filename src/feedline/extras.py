"""Optional packages, imported on first use."""

from importlib import import_module
from typing import Any

from feedline.errors import MissingExtraError


def require(module: str, extra: str, package: str | None = None) -> Any:
    """Import `module`, or say how to install it. `package` is its name for pip, where that differs."""
    top = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != top:
            raise
        package = package or top
        raise MissingExtraError(
            f"this needs {package}, which is in the extra feedline[{extra}]: pip install {package}"
        ) from None
