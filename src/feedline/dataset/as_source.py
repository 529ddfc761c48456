"""A Dataset as a Source, so that it can be written and exported."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.categories import restore
from feedline.batch.chunk import Request
from feedline.dataset.base import Dataset, without_bad_rows
from feedline.source.base import Source, fits, observe_all, observed_schema, widest
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, WrongGuess, numbered
from feedline.source.run import Threads

_BLOCK_BYTES = 4 << 20


class DatasetSource(Source):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.calls_python = dataset, dataset.calls_python

    def plan(self, exact: bool) -> Plan:
        dataset = self.dataset
        schema, row_bytes = dataset.schema, dataset.row_bytes
        step = max(1, PARTITION_BYTES // row_bytes)

        def partitions(schema: pa.Schema | None) -> list[Partition]:
            spans = [(start, min(start + step, len(dataset))) for start in range(0, len(dataset), step)]
            return [_Span(dataset, a, b, (b - a) * row_bytes, schema, not exact) for a, b in spans]

        if exact and dataset.calls_python:
            results = Threads().run(observe_all, dict(enumerate(partitions(None))))
            schema = widest([schema, *(each for _, schemas in results for each in schemas)])
        return Plan(schema, partitions(schema), None if dataset.recipe is None else [dataset.recipe])


@dataclass
class _Span(Partition):
    dataset: Dataset
    start: int
    stop: int
    size: int
    schema: pa.Schema | None
    guessed: bool

    def fingerprint(self) -> str:
        return f"{self.start} {self.stop}"

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        if columns is None and self.schema and (batches := self.dataset.scan(self.start, self.stop)):
            for data, first in zip(batches, accumulate(map(len, batches), initial=self.start + 1)):
                yield Block(restore(data, self.schema), numbered(None, first))
            return
        step = max(1, _BLOCK_BYTES * (self.stop - self.start) // self.size)
        if self.dataset.is_remote:
            self.dataset.read_ahead(np.arange(self.start, self.stop))
        for start in range(self.start, self.stop, step):
            rows = np.arange(start, min(start + step, self.stop))
            if block := without_bad_rows(partial(self._block, columns), rows, reject):
                yield block

    def _block(self, columns: Sequence[str] | None, rows: Rows) -> Block:
        return Block(self._fetch(Request.in_bulk(rows, columns)), lambda row: (None, int(rows[row]) + 1))

    def _fetch(self, request: Request) -> pa.RecordBatch:
        chunk = self.dataset.fetch(request)
        data = chunk.arrow(request.columns)
        if self.schema is None:
            return restore(data, observed_schema(data, chunk, self.dataset.schema))
        schema = (
            self.schema if request.columns is None else pa.schema(map(self.schema.field, request.columns))
        )
        if self.guessed and self.dataset.calls_python and not fits(data.schema, schema):
            raise WrongGuess
        return restore(data, schema)
