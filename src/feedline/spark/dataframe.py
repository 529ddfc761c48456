"""`fl.to_spark`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.extras import require
from feedline.source.memory import as_source
from feedline.source.partition import raise_error
from feedline.source.run import group

Batches = Iterator[pa.RecordBatch]
_TASK_BYTES = 128 << 20


def to_spark(data: Any, spark: Any) -> Any:
    """A lazy DataFrame of a Dataset or Source, in row order. The executors read the rows themselves."""
    require("pyspark", "spark")
    require("pandas", "spark")
    from pyspark.sql.functions import spark_partition_id

    from feedline.spark.cluster import check_session
    from feedline.spark.frame import Frame
    from feedline.spark.shipping import Packer
    from feedline.spark.types import spark_schemas

    check_session(spark)
    plan, packer = as_source(data).plan(exact=True), Packer()
    spark_schema, schema = spark_schemas(plan.schema)
    share = sum(each.size for each in plan.partitions) // (2 * spark.sparkContext.defaultParallelism)
    tasks = group(plan.partitions, min(share, _TASK_BYTES))
    packed = [packer.pack(number, task) for number, task in tasks.items()]
    if isinstance(plan.engine, Frame):
        tasks_in, read = plan.engine.held.withColumn("slot", spark_partition_id()), _frame_tasks
    else:
        tasks_in, read = spark.range(len(packed), numPartitions=max(len(packed), 1)), _numbered_tasks
    return tasks_in.mapInArrow(partial(_rows, read, packed, packer.common, schema), spark_schema)


def _rows(
    read: Callable[[Batches], Iterator[tuple[int, Batches | None]]],
    packed: list[bytes],
    common: dict[int, bytes],
    schema: pa.Schema,
    batches: Batches,
) -> Batches:
    """The input says which partition to read: after a union or coalesce, the task's own index does not."""
    from feedline.spark.shipping import unpack

    for number, rows in read(batches):
        for block in unpack(packed[number], common, rows)[1].read(raise_error):
            yield conform(block.data, schema)


def _numbered_tasks(batches: Batches) -> Iterator[tuple[int, Batches | None]]:
    return ((number, None) for batch in batches for number in batch["id"].to_pylist())


def _frame_tasks(batches: Batches) -> Iterator[tuple[int, Batches | None]]:
    for slot, run in groupby(filter(len, batches), lambda batch: batch["slot"][0].as_py()):
        yield slot, (batch.drop_columns(["slot"]) for batch in run)
