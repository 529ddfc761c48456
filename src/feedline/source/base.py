"""Source: rows not yet stored."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, from_numpy
from feedline.batch.chunk import BATCH_ROWS, Chunk, Request
from feedline.batch.columns import widen
from feedline.batch.padding import DEFAULT_PAD, pads_of
from feedline.batch.retype import conform, to_plain
from feedline.batch.types import plain_type, type_name
from feedline.errors import BadRows, TransformError
from feedline.source.mapping import marked
from feedline.source.methods import Methods
from feedline.source.partition import (
    Block,
    Deferred,
    Locate,
    Partition,
    Plan,
    Reject,
    WrongGuess,
    raise_error,
)
from feedline.source.run import Threads, engine_of, read_blocks, run_plan
from feedline.source.steps import Step


class Source(Methods["Source"]):
    """A lazy schema, and an ordered list of partitions that each produce rows on their own."""

    calls_python = False

    @abstractmethod
    def plan(self, exact: bool) -> Plan:
        """Unless `exact`, the schema may be a guess, and then a partition may raise `WrongGuess`."""

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns and their types. Inferring them reads the whole input once."""
        return self.plan(exact=True).schema

    def to_arrow(self) -> pa.Table:
        """All rows, in memory."""

        def collect(plan: Plan) -> pa.Table:
            return pa.Table.from_batches(
                [block.data for block in read_blocks(plan, raise_error)], plan.schema
            )

        return run_plan(self, collect)

    def then(self, step: Step) -> Source:
        stepped = _Stepped(self, step)
        if (
            not stepped.calls_python
        ):  # Name a mistake where it is made, unless that would run a user's function.
            run_plan(stepped, lambda plan: None)
        return stepped

    def __repr__(self) -> str:
        columns = ", ".join(
            f"{field.name}: {type_name(field.type)}" for field in self.plan(exact=False).schema
        )
        return f"Source({columns})"


class Planned(Source):
    """A Source whose schema needs no guessing."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def plan(self, exact: bool) -> Plan:
        return self._plan


class _Stepped(Source):
    def __init__(self, parent: Source, step: Step) -> None:
        self.parent, self.step = parent, step
        self.calls_python = parent.calls_python or step.calls_python

    def plan(self, exact: bool) -> Plan:
        below = self.parent.plan(exact)
        try:
            schema = below.schema if self.step.drops_rows else self.step.schema(below.schema)
        except Exception as error:
            if exact:
                raise
            raise WrongGuess from error  # The step may suit a column or type that the guess lacks.
        guessed = schema is None and not exact
        if schema is None:
            schema = self._observe(below, exact)
        recipe = (
            None if below.recipe is None or self.step.recipe is None else [*below.recipe, self.step.recipe]
        )
        partitions = Deferred(
            lambda: [_SteppedPartition(each, self.step, schema, guessed) for each in below.partitions]
        )
        return replace(
            below, schema=schema, partitions=partitions if below.engine else list(partitions), recipe=recipe
        )

    def _observe(self, below: Plan, exact: bool) -> pa.Schema:
        """The schema that a user's function gives: on its first rows, or if `exact` on all."""
        probes = [_SteppedPartition(each, self.step, None, False) for each in below.partitions]

        def observed(job: Callable[[int, Partition], list[pa.Schema]], some: Sequence[Partition]) -> Any:
            return [each for _, found in engine_of(below).run(job, dict(enumerate(some))) for each in found]

        if exact:
            seen = observed(observe_all, probes)
        elif not isinstance(engine_of(below), Threads):
            seen = observed(_observe_first, probes[:1]) or observed(_observe_first, probes[1:])
        else:
            seen = next(filter(None, (_observe_first(0, probe) for probe in probes)), [])
        return widest(seen) if seen else below.schema

    def __repr__(self) -> str:
        try:
            return super().__repr__()
        except WrongGuess:
            return f"Source({', '.join(self.schema.names)})"


def _ignore(error: Exception) -> None:
    """Bad rows have no say in the schema. The real run reports them."""


def _observe_first(_: int, partition: Partition) -> list[pa.Schema]:
    assert isinstance(partition, _SteppedPartition)
    for block in partition.inner.read(_ignore):
        for start in range(0, len(block.data), BATCH_ROWS):
            if result := partition.apply(
                Block(block.data.slice(start, BATCH_ROWS), block.locate), 0, _ignore
            ):
                return [result.data.schema]
    return []


def observe_all(_: int, partition: Partition) -> list[pa.Schema]:
    schemas = [block.data.schema for block in partition.read(_ignore)]
    return [widest(schemas)] if schemas else []


def widest(schemas: Sequence[pa.Schema]) -> pa.Schema:
    fields = {field.name: field for field in schemas[0]}
    for schema in schemas[1:]:
        if set(schema.names) != set(fields):
            raise TransformError(
                f"a function gave the columns {list(fields)} for some rows and {schema.names} for others"
            )
        for field in schema:
            known = fields[field.name]
            if plain_type(known.type) != plain_type(field.type):
                fields[field.name] = known.with_type(widen(field.name, known.type, field.type))
    return pa.schema(fields.values(), schemas[0].metadata)


def fits(schema: pa.Schema, guess: pa.Schema) -> bool:
    return bool(schema.equals(guess) or widest([guess, schema]).equals(guess))


@dataclass
class _SteppedPartition(Partition):
    inner: Partition
    step: Step
    schema: pa.Schema | None
    guessed: bool

    def __post_init__(self) -> None:
        self.size, self.slot = self.inner.size, self.inner.slot

    def fingerprint(self) -> str | None:
        return self.inner.fingerprint()

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first = 0
        for block in self.inner.read(
            reject, self.step.narrow(Request(np.arange(0), columns=columns)).columns
        ):
            for part in _cut(block, self.step.block_rows):
                if result := self.apply(part, first, reject, columns):
                    yield result
                first += len(part.data)

    def apply(
        self, block: Block, first: int, reject: Reject, columns: Sequence[str] | None = None
    ) -> Block | None:
        while count := len(block.data):
            request = Request.in_bulk(np.arange(first, first + count), columns)
            try:
                chunk = self.step.apply(Chunk.of(block.data, pads_of(block.data.schema)), request)
            except BadRows as bad:
                block = reject_rows(block, bad, reject)
                continue
            if self.step.drops_rows:
                block = take_rows(block, marked(chunk))
                return block if len(block.data) else None
            return Block(self._typed(chunk, block.data.schema, columns), block.locate)
        return None

    def _typed(self, chunk: Chunk, before: pa.Schema, columns: Sequence[str] | None) -> pa.RecordBatch:
        data = chunk.arrow(columns)
        if self.schema is None:
            return conform(data, observed_schema(data, chunk, before))
        schema = self.schema if columns is None else pa.schema([self.schema.field(name) for name in columns])
        if self.guessed and not fits(data.schema, schema):
            raise WrongGuess
        return conform(data, schema)


def _cut(block: Block, rows: int | None) -> list[Block]:
    if rows is None:
        return [block]

    def part(start: int) -> Block:
        return Block(block.data.slice(start, rows), lambda row: block.locate(start + row))

    return list(map(part, range(0, len(block.data), rows)))


def observed_schema(data: pa.RecordBatch, chunk: Chunk, before: pa.Schema) -> pa.Schema:
    """The schema of what a function made, with the metadata of the columns that kept their types."""
    known = {field.name: field for field in before}
    fields = []
    for field in data.schema:
        old = known.get(field.name)
        fields.append(
            old
            if old and plain_type(old.type) == plain_type(field.type)
            else chunk.pads.get(field.name, DEFAULT_PAD).attach(field)
        )
    return pa.schema(fields)


def reject_rows(block: Block, bad: BadRows, reject: Reject) -> Block:
    """Report a block's bad rows with their files and lines, and return the rest."""
    for index in sorted(bad.reasons):
        file, line = block.locate(index)
        reject(bad.error(index, file, line) if file or line is None else bad.error(index, row=line - 1))
    return take_rows(block, np.delete(np.arange(len(block.data)), list(bad.reasons)))


def take_rows(block: Block, kept: Rows) -> Block:
    """Some rows of a block, which still know where they came from."""
    if len(kept) == len(block.data):
        return block
    indices, schema = from_numpy(kept), block.data.schema
    try:
        data = block.data.take(indices)
    except pa.ArrowNotImplementedError:  # Arrow has no `take` for its view and run-end types.
        data = conform(
            pa.record_batch([to_plain(each).take(indices) for each in block.data.columns], schema.names),
            schema,
        )
    locate: Locate = block.locate
    return Block(data, lambda row: locate(int(kept[row])))
