"""One evaluation of a DataFrame, as partitions and as the Engine that runs them."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from feedline.errors import RecordError
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Reject, numbered
from feedline.source.run import read_through
from feedline.spark.cluster import Cluster, Wave, check_session
from feedline.spark.shipping import Absent, Job, Packer, Shipment, TaskInput, dumps
from feedline.spark.vectors import densified

_SPLIT_SETTINGS = ("maxPartitionBytes", "openCostInBytes", "minPartitionNum", "maxPartitionNum")


class Frame(Cluster, TaskInput):
    """Spark plans a DataFrame anew for each action: shuffles run again, and a sort draws other boundaries.

    So the plan is made once and held. Every job then sees the same partitions, and reuses their shuffles.
    """

    def __init__(self, dataframe: Any) -> None:
        super().__init__(dataframe.sparkSession)
        # Spark takes a dot in a column's name for a field of a struct.
        self._query = dataframe.toDF(*(f"c{index}" for index in range(len(dataframe.columns))))._jdf
        self._process = os.getpid()

    @cached_property
    def _rows(self) -> Any:
        check_session(self.spark)
        return self._query.queryExecution().toRdd()

    @cached_property
    def held(self) -> Any:
        rows = self.spark._jsparkSession.internalCreateDataFrame(self._rows, self._query.schema(), False)
        return DataFrame(rows, self.spark)

    def partitions(self, schema: pa.Schema, version: str | None, block_rows: int | None) -> list[Partition]:
        count = self._rows.getNumPartitions()
        digest = None if version is None else f"{version} {count} {self._layout}"
        return [FramePartition(self, schema, digest, block_rows, slot) for slot in range(count)]

    @cached_property
    def _layout(self) -> str:
        """What decides which rows each partition has. After a shuffle, another evaluation may differ."""
        lineage = self._rows.toDebugString()
        if "Shuffle" in lineage or "Checkpoint" in lineage or "Coalesced" in lineage:
            return uuid.uuid4().hex
        settings = [self.spark.conf.get(f"spark.sql.files.{name}", None) for name in _SPLIT_SETTINGS]
        return str([self.context.defaultParallelism, *settings])

    def run(self, job: Job, partitions: Mapping[int, Partition]) -> Iterator[tuple[int, Any]]:
        return super().run(job, partitions) if os.getpid() == self._process else Absent().run()

    def waves(self, job: Job, partitions: Mapping[int, Partition], folder: str | None) -> Iterator[Wave]:
        if all(partition.slot is None for partition in partitions.values()):
            yield from super().waves(job, partitions, folder)
            return
        packer = Packer()
        packed = {each.slot: packer.pack(number, each) for number, each in partitions.items()}
        task = partial(_run_task, Shipment(dumps(job), packer.common, folder), packed)
        results, waiting = (
            _Computed(self.held.mapInArrow(task, "task long, piece binary").rdd),
            iter(partitions),
        )
        for size in self.wave_sizes():
            if not (numbers := list(islice(waiting, size))):
                return
            slots = [partitions[number].slot for number in numbers]
            yield numbers, partial(self.context.runJob, results, None, slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent, ()


@dataclass
class _Computed:
    """`runJob` passes an RDD through a function, which would take a second Python worker for each task."""

    rdd: Any

    def mapPartitions(self, _: None) -> Any:
        return self.rdd


def _run_task(
    shipment: Shipment, packed: dict[int | None, bytes], rows: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for index, piece in shipment.run(packed[TaskContext.get().partitionId()], rows):
        yield pa.record_batch({"task": [index], "piece": [piece]})
    next(rows, None)  # Spark reuses a worker only if it has seen the end of its input.


@dataclass
class FramePartition(Partition):
    rows: Any
    """The Frame or, within this partition's task, its batches."""
    schema: pa.Schema
    digest: str | None
    block_rows: int | None
    """The most rows in a block, where they are about to grow."""
    slot: int = 0
    size = PARTITION_BYTES  # Not known until it has been read.

    def fingerprint(self) -> str | None:
        return None if self.digest is None else f"{self.digest} {self.slot}"

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        if not isinstance(self.rows, Iterator):
            yield from read_through(self.rows, self, reject, columns)
            return
        names, first = list(columns or self.schema.names), 1
        origin = f"partition {self.slot} of the DataFrame"
        schema = pa.schema(map(self.schema.field, names))
        batches, self.rows = self.rows, Absent()  # A second reading must not pass for an empty one.
        for batch in batches:
            for data in densified(batch.rename_columns(self.schema.names).select(names), schema):
                step = self.block_rows or len(data)
                for start in range(0, len(data), step):
                    yield from _valid(data.slice(start, step), origin, first + start, reject)
                first += len(data)


def _valid(data: pa.RecordBatch, origin: str, first: int, reject: Reject) -> Iterator[Block]:
    """Spark lets a string hold any bytes. Halving finds the rows in which they are not UTF-8."""
    column = next((name for name in data.schema.names if not _is_valid(data[name])), None)
    if column is None:
        yield Block(data, numbered(origin, first))
    elif len(data) == 1:
        reason = "the text is not valid UTF-8; cast it to binary, or use Spark's make_valid_utf8"
        reject(RecordError(reason, origin, first, column))
    else:
        for part in np.array_split(np.arange(len(data)), 2):  # A slice would keep all of its lists' items.
            yield from _valid(data.take(part), origin, first + int(part[0]), reject)


def _is_valid(values: pa.Array) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
