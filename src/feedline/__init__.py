"""feedline takes raw machine-learning data to training batches.

Names load on first use, so that `feedline --help` does not wait for NumPy, Arrow and Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Base64": "readers.base64",
    "Batch": "batch.batch",
    "Cache": "store.cache",
    "CorruptStoreError": "errors",
    "Dataset": "dataset.base",
    "FeedlineError": "errors",
    "Loader": "loader.loader",
    "RecordError": "errors",
    "Source": "source.base",
    "collate": "batch.collate",
    "concat": "dataset.combine",
    "export": "exporters.export",
    "from_spark": "spark.source",
    "hstack": "dataset.combine",
    "limits": "settings",
    "mix": "dataset.mix",
    "open": "dataset.stored",
    "pair": "pairing.pair",
    "per_example_gradients": "loader.gradients",
    "read": "readers.read",
    "stream": "dataset.streamed",
    "to_spark": "spark.dataframe",
    "vocabulary": "vocabularies",
    "write": "write.write",
}
_PACKAGES = ("errors", "grammar", "image", "order", "series", "text")
__all__ = [*_HOMES, *_PACKAGES]

if not TYPE_CHECKING:
    import sys
    from types import ModuleType

    class _Root(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name in _PACKAGES:
                return import_module(f"feedline.{name}")
            if name not in _HOMES:
                raise AttributeError(f"module 'feedline' has no attribute {name!r}")
            value = vars(self)[name] = getattr(import_module(f"feedline.{_HOMES[name]}"), name)
            return value

        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the package `feedline.write` must not hide the function `feedline.write`.
            if not (name in _HOMES and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted(__all__)

    sys.modules[__name__].__class__ = _Root
