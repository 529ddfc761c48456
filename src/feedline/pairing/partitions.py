"""The rows of a pairing: left rows as they come, each with its partner fetched by position."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from feedline.batch.arrays import Array, Rows, from_numpy
from feedline.batch.categories import restore
from feedline.batch.chunk import Request
from feedline.batch.retype import to_plain
from feedline.dataset.base import Dataset, identity_of
from feedline.pairing.contents import content_columns, mark
from feedline.pairing.matching import Matching
from feedline.pairing.side import Piece, Side
from feedline.pairing.spool import Spool
from feedline.source.partition import Block, Partition, Reject, numbered, raise_error

_BLOCK_BYTES, _CARRIED_BYTES = 4 << 20, 64 << 20
_LEFT, _RIGHT = range(2)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@dataclass
class Columns:
    """What all partitions of a pairing share."""

    schema: pa.Schema
    names: list[dict[str, str]]
    """For each side, the name in the result of each of its columns."""
    contents: list[list[str]]
    block_rows: int


def cut(sides: Sequence[Side], matching: Matching, columns: Columns) -> list[Pairs]:
    """A partition for each on the left that has a row in the result."""
    left, right = sides
    rows: Dataset | Spool | None = right.dataset
    places = matching.right
    if rows is None:
        wanted = np.zeros(len(right.names) + 1, bool)
        wanted[matching.right] = True
        rows = Spool(right.plan.schema, right.pieces(np.flatnonzero(wanted[:-1])))
        places = np.append(np.cumsum(wanted[:-1]) - 1, -1)[matching.right]
    parts, first = [], 0
    for piece in left.pieces(matching.left):
        span, size = (
            slice(first, first + len(piece.rows)),
            len(piece.rows) * (left.row_bytes + right.row_bytes),
        )
        origin = sides, matching.left[span], matching.right[span]
        parts.append(Pairs(columns, piece, rows, places[span], first, size, origin))
        first = span.stop
    return parts


def columns_of(sides: Sequence[Side]) -> Columns:
    schemas = list(map(_carried, sides))
    names = [{name: f"{side.label}_{name}" for name in schema.names} for side, schema in zip(sides, schemas)]
    fields = [
        each.with_name(own[each.name]).with_nullable(True)
        for schema, own in zip(schemas, names)
        for each in schema
    ]
    contents = [content_columns(schema, side.on) for side, schema in zip(sides, schemas)]
    block_rows = max(1, _BLOCK_BYTES // sum(side.row_bytes for side in sides))
    return Columns(pa.schema(fields), names, contents, block_rows)


def _carried(side: Side) -> pa.Schema:
    """Without the unnamed index that pandas saves with a frame that was filtered or sorted."""
    return pa.schema(
        each for each in side.plan.schema if each.name == side.on or not _PANDAS_INDEX.fullmatch(each.name)
    )


@dataclass(eq=False)
class Pairs(Partition):
    columns: Columns
    left: Piece
    right: Dataset | Spool
    partners: Rows
    """Each row's position in `right`, or -1."""
    first: int
    size: int
    origin: tuple[Sequence[Side], Rows, Rows] | str | None
    """The sides and each row's position in them; or, once pickled, the fingerprint that they gave."""
    marks: Array | None = field(default=None, init=False)
    """Known once the contents have been read."""

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        shared, done, marks = self.columns, 0, []
        schema = shared.schema if columns is None else pa.schema(map(shared.schema.field, columns))
        kept = set(schema.names)
        wanted = [[own for own, name in names.items() if name in kept] for names in shared.names]
        checked = all(set(contents) <= set(own) for contents, own in zip(shared.contents, wanted))
        for left in self.left.batches(wanted[_LEFT], shared.block_rows):
            span = slice(done, done + len(left))
            both = left, self._right_batch(span, wanted[_RIGHT])
            arrays = {
                names[own]: data[own] for names, data, side in zip(shared.names, both, wanted) for own in side
            }
            if checked:
                contents = [{name: data[name] for name in own} for data, own in zip(both, shared.contents)]
                marks.append(mark(contents, len(left)) * (self.partners[span] >= 0))
            yield Block(restore(pa.record_batch(arrays), schema), partial(self._locate, done))
            done += len(left)
        if checked:
            self.marks = np.concatenate(marks)

    def _locate(self, first: int, row: int) -> tuple[str | None, int | None]:
        if not isinstance(self.origin, tuple):
            return None, self.first + first + row + 1
        sides, *rows = self.origin
        picks = (each[first + row] for each in rows)
        return " with ".join(side.names[pick].as_py() for side, pick in zip(sides, picks) if pick >= 0), None

    def read_marks(self) -> Array:
        if self.marks is None:
            names = [
                own[name]
                for own, contents in zip(self.columns.names, self.columns.contents)
                for name in contents
            ]
            for _ in self.read(raise_error, names or self.columns.schema.names[:1]):
                pass
        assert self.marks is not None
        return self.marks

    def _right_batch(self, span: slice, names: list[str]) -> pa.RecordBatch:
        right, found = self.right, self.partners[span] >= 0
        if not names:
            return pa.record_batch({})
        if not found.any():
            kinds = (self.columns.schema.field(self.columns.names[_RIGHT][name]).type for name in names)
            return pa.record_batch([to_plain(pa.nulls(len(found), kind)) for kind in kinds], names)
        if isinstance(right, Spool):
            data = right.fetch(self.partners[span][found], names)
        else:
            [data] = right.record_batches(Request(self.partners[span][found], (), names))
            data = pa.record_batch(list(map(to_plain, data.columns)), names)
        if found.all():
            return data
        return data.take(pc.if_else(from_numpy(found), from_numpy(np.cumsum(found) - 1), None))

    def fingerprint(self) -> str | None:
        if not isinstance(self.origin, tuple):
            return self.origin
        (left, right), rows, partners = self.origin
        contents = [left.fingerprint, right.fingerprint]
        picks = xxhash.xxh3_128_hexdigest(rows.tobytes() + partners.tobytes())
        return None if None in contents else identity_of(contents, picks)

    def __reduce__(self) -> tuple[Any, ...]:
        spooled = self.right.pieces if isinstance(self.right, Spool) else []
        # The spool is on this machine alone. Its rows travel, unless they are worth a spool of their own.
        if (spooled and self.size <= _CARRIED_BYTES) or any(each.engine for each in [self.left, *spooled]):
            batches = [pa.concat_batches([block.data]) for block in self.read(raise_error)]
            return _Finished, (batches, self.first, self.size, self.fingerprint())
        facts = self.columns, self.left, self.right, self.partners, self.first, self.size, self.fingerprint()
        return Pairs, facts


@dataclass
class _Finished(Partition):
    batches: list[pa.RecordBatch]
    first: int
    size: int
    digest: str | None

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first = self.first + 1
        for data in self.batches:
            yield Block(data, numbered(None, first))
            first += len(data)

    def fingerprint(self) -> str | None:
        return self.digest
