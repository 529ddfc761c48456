"""feedline takes raw machine-learning data to training batches.

Names load on first use, so that `feedline --help` does not wait for NumPy, Arrow and Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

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
    "Vocabulary": "vocabularies",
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

if TYPE_CHECKING:  # What editors complete. A test keeps it equal to the table above.
    from feedline import errors as errors
    from feedline import grammar as grammar
    from feedline import image as image
    from feedline import order as order
    from feedline import series as series
    from feedline import text as text
    from feedline.batch.batch import Batch as Batch
    from feedline.batch.collate import collate as collate
    from feedline.dataset.base import Dataset as Dataset
    from feedline.dataset.combine import concat as concat
    from feedline.dataset.combine import hstack as hstack
    from feedline.dataset.mix import mix as mix
    from feedline.dataset.stored import open as open
    from feedline.dataset.streamed import stream as stream
    from feedline.errors import CorruptStoreError as CorruptStoreError
    from feedline.errors import FeedlineError as FeedlineError
    from feedline.errors import RecordError as RecordError
    from feedline.exporters.export import export as export
    from feedline.loader.gradients import per_example_gradients as per_example_gradients
    from feedline.loader.loader import Loader as Loader
    from feedline.pairing.pair import pair as pair
    from feedline.readers.base64 import Base64 as Base64
    from feedline.readers.read import read as read
    from feedline.settings import limits as limits
    from feedline.source.base import Source as Source
    from feedline.spark.dataframe import to_spark as to_spark
    from feedline.spark.source import from_spark as from_spark
    from feedline.store.cache import Cache as Cache
    from feedline.vocabularies import Vocabulary as Vocabulary
    from feedline.vocabularies import vocabulary as vocabulary
    from feedline.write.write import write as write
else:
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

        def __reduce__(self) -> tuple[Any, ...]:  # For functions that use `fl` and go to other processes.
            return import_module, (__name__,)

    sys.modules[__name__].__class__ = _Root
