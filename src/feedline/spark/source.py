"""`fl.from_spark`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from feedline.errors import UnsupportedTypeError
from feedline.extras import require
from feedline.source.base import Planned, Source
from feedline.source.partition import Deferred, Plan

_FILES_AT_ONCE = 32


def from_spark(dataframe: Any, columns: Mapping[str, Any] | None = None, version: Any = None) -> Source:
    """A Source whose partitions, and all steps added to it, run on the DataFrame's executors.

    `columns` declares types, as for `fl.read`; a list of names declares class labels, and `"file"` a path
    whose bytes to embed. Give a `version`, and change it when the rows change, to let `fl.write` reuse work.
    """
    require("pyspark", "spark")
    require("pandas", "spark")
    from feedline.spark.columns import declare, is_file
    from feedline.spark.frame import Frame
    from feedline.spark.types import arrow_schema

    if not hasattr(type(dataframe), "sparkSession"):
        raise UnsupportedTypeError(
            f"expected a Spark DataFrame, not {type(dataframe).__name__}; give other tables to fl.write as they are"
        )
    if dataframe.isStreaming:
        raise UnsupportedTypeError("a streaming DataFrame has no end; append each batch from foreachBatch")
    version = None if version is None else str(version)
    schema, frame = arrow_schema(dataframe.schema), Frame(dataframe)
    block_rows = _FILES_AT_ONCE if any(map(is_file, (columns or {}).values())) else None
    partitions = Deferred(partial(frame.partitions, schema, version, block_rows))
    recipe = None if version is None else ["spark", version]
    return declare(
        Planned(Plan(schema, partitions, recipe, engine=frame, fingerprint=version)), columns or {}
    )
