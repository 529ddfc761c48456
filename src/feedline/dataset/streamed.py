"""`fl.stream`: a Dataset over a Source, whose partitions are counted once and then fetched on demand."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.categories import categories_of, remember
from feedline.batch.digest import RowDigest
from feedline.batch.padding import pads_of
from feedline.batch.retype import conform
from feedline.batch.types import plain_schema
from feedline.dataset.base import identity_of
from feedline.dataset.cached import Cached
from feedline.errors import DataError, StaleInputError
from feedline.settings import thread_count
from feedline.source.memory import as_source
from feedline.source.partition import Partition, Plan, WrongGuess
from feedline.source.run import check_inputs, engine_of, group, rejecter, run_plan
from feedline.store.cache import Cache, as_cache, cache_key
from feedline.store.cached import CachedRows
from feedline.store.layout import Layout, buffer_count, buffers_with_nulls
from feedline.store.pieces import Piece, as_shard, in_order_of_need, load
from feedline.store.sidecar import Sidecar
from feedline.store.writer import SEGMENT_BYTES

_SPAN_BYTES = 256 << 20
"""A larger partition is fetched in parts, which bounds memory. Each part reads it from its start."""
_KEPT_BYTES = 1 << 20
"""A smaller span is never kept while counting, so that a trial on a sample shows rows that do not repeat."""


def stream(
    source: Any,
    cache: Cache | str | os.PathLike[str] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
) -> Streamed:
    """A Dataset over a Source, without writing a store first.

    One pass counts the partitions and notes a digest of each. They are then read again as their rows are
    needed, and kept in `cache`. A partition that comes back different is an error.
    """
    rejecter(on_error, [])
    return run_plan(as_source(source), partial(_survey, cache=as_cache(cache), on_error=on_error))


@dataclass
class _Span:
    """Consecutive rows of one partition, as they were when counted."""

    partition: int
    start: int
    rows: int = 0
    nbytes: int = 0
    digest: str = ""
    is_last: bool = False


@dataclass
class _Census:
    spans: list[_Span] = field(default_factory=list)
    null_buffers: set[int] = field(default_factory=set)
    categories: dict[str, str] = field(default_factory=dict)
    rejects: list[dict[str, Any]] = field(default_factory=list)


def _survey(plan: Plan, cache: Cache, on_error: str) -> Streamed:
    if not len(plan.schema):
        raise DataError("there is nothing to stream: the input has no columns")
    partitions = dict(enumerate(plan.partitions)) if plan.engine else group(plan.partitions, SEGMENT_BYTES)
    whole = _Census()
    # A query is costly to run again, so executors on this machine fill the cache as they count.
    room = int(0.8 * cache.limit) // max(len(partitions), 1) if plan.engine and plan.engine.is_local else 0
    count = partial(_count, plain_schema(plan.schema), on_error, cache, room)
    for _, census in engine_of(plan).run(count, partitions):
        whole.spans += census.spans
        whole.null_buffers |= census.null_buffers
        whole.categories = whole.categories or census.categories
        whole.rejects += census.rejects
    check_inputs(plan)
    counted = Plan(plan.schema, list(partitions.values()), plan.recipe, engine=plan.engine)
    return Streamed(counted, whole, cache, on_error)


def _count(
    plain: pa.Schema, on_error: str, cache: Cache, room: int, number: int, partition: Partition
) -> _Census:
    """Up to `room` bytes of the partition go into the cache."""
    census, rows, digest = _Census(), 0, RowDigest()
    spans, held = census.spans, list[pa.RecordBatch]()

    def close(span: _Span) -> None:
        span.digest = digest.hexdigest()
        if held and span.nbytes >= _KEPT_BYTES:
            piece = _piece(plain, 0, span, lambda: (data := as_shard(held), Sidecar.of(data)))
            load(piece, cache, sum(map(buffer_count, plain.types)), verify=False)
        held.clear()

    for block in partition.read(rejecter(on_error, census.rejects)):
        if not len(block.data):
            continue
        if not spans:
            census.categories = categories_of(block.data)
        if not spans or spans[-1].nbytes >= _SPAN_BYTES:
            if spans:
                close(spans[-1])
            spans.append(_Span(number, rows))
            digest = RowDigest()
        data = conform(block.data, plain)
        digest.update(data)
        census.null_buffers.update(buffers_with_nulls(data))
        spans[-1].rows += len(data)
        spans[-1].nbytes += data.nbytes
        rows += len(data)
        room -= data.nbytes
        held.append(data) if room > 0 else held.clear()
    if spans:
        close(spans[-1])
        spans[-1].is_last = True
    return census


def _piece(plain: pa.Schema, first: int, span: _Span, make: Callable[[], tuple[pa.Buffer, Sidecar]]) -> Piece:
    return Piece(first, span.rows, span.nbytes, cache_key(str(plain.types), span.digest), make)


def _read(plain: pa.Schema, on_error: str, span: _Span, _: int, partition: Partition) -> pa.Buffer | None:
    """The span as a shard, or None if its rows have changed."""

    def batches() -> Iterator[pa.RecordBatch]:
        at, stop = 0, span.start + span.rows
        for block in partition.read(rejecter(on_error, [])):
            first, at = at, at + len(block.data)
            skipped = max(0, span.start - first)
            # The last span takes in any rows too many, so that they are noticed.
            part = block.data.slice(skipped, None if span.is_last else stop - first - skipped)
            if len(part):
                yield conform(part, plain)
            if at > stop or (at == stop and not span.is_last):
                return

    try:
        found, digest = list(batches()), RowDigest()
    except WrongGuess:
        return None
    for batch in found:
        digest.update(batch)
    return as_shard(found) if digest.hexdigest() == span.digest else None


class _Partitions:
    """The Origin of a stream."""

    def __init__(self, plan: Plan, spans: list[_Span], on_error: str) -> None:
        self._plan, self._spans, self._on_error = plan, spans, on_error
        self._plain = plain_schema(plan.schema)
        self.starts = np.cumsum([0, *(span.rows for span in spans)], dtype=np.int64)
        self.nbytes = sum(span.nbytes for span in spans)
        self.concurrency = max(4, thread_count()) if plan.engine else thread_count()

    def pieces(self, rows: Rows) -> list[Piece]:
        spans = [(int(self.starts[n]), self._spans[n]) for n in in_order_of_need(self.starts, rows)]
        return [_piece(self._plain, first, span, partial(self._make, span)) for first, span in spans]

    def _make(self, span: _Span) -> tuple[pa.Buffer, Sidecar]:
        job, number = partial(_read, self._plain, self._on_error, span), span.partition
        ((_, data),) = engine_of(self._plan).run(job, {number: self._plan.partitions[number]})
        if data is None:
            raise StaleInputError(
                f"partition {number} of a stream came back different from when it was counted: its input "
                "has changed, or its rows or their order are not repeatable; store them with fl.write"
            )
        return data, Sidecar.of(data)


class Streamed(Cached):
    def __init__(self, plan: Plan, census: _Census, cache: Cache, on_error: str) -> None:
        self._arguments, self._census = (plan, census, cache, on_error), census
        self._schema = remember(plan.schema, census.categories)
        self._origin = _Partitions(plan, census.spans, on_error)
        self._identity = identity_of([span.digest for span in census.spans])
        layout = Layout(plain_schema(plan.schema), census.null_buffers)
        self._rows = CachedRows(self._origin, len(self), cache, layout, pads_of(plan.schema), verify=True)

    def __len__(self) -> int:
        return int(self._origin.starts[-1])

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def nbytes(self) -> int:
        return self._origin.nbytes

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def recipe(self) -> str:
        return identity_of(self.identity, self.schema.serialize().hex().decode())

    @property
    def rejects(self) -> list[dict[str, Any]]:
        return self._census.rejects

    def __reduce__(self) -> tuple[Any, ...]:
        return Streamed, self._arguments
