"""The rows of a pairing: left rows as they come, each with its partner fetched by position."""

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
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Reject, numbered, raise_error

_BLOCK_BYTES = 4 << 20
_LEFT, _RIGHT = range(2)


@dataclass
class Columns:
    """What all partitions of a pairing share."""

    schema: pa.Schema
    names: list[dict[str, str]]
    """For each side, the name in the result of each of its columns."""
    contents: list[list[str]]
    block_rows: int


@dataclass
class Spooled:
    """Rows of one side in the spool."""

    spool: Spool
    side: int
    rows: Rows


def cut(sides: Sequence[Side], matching: Matching, columns: Columns) -> list["Pairs"]:
    """A partition for each on the left. One that would be too large goes through the spool, to be cut."""
    left, right = sides
    pieces = left.pieces(matching.left)

    def size(piece: Piece) -> int:
        return piece.partition.size + len(piece.rows) * right.row_bytes

    def is_spooled(piece: Piece) -> bool:
        return piece.engine is not None or (size(piece) > 4 * PARTITION_BYTES and len(piece.rows) > 1)

    wanted = np.zeros(len(right.names) + 1, bool)
    wanted[matching.right] = True
    needed = np.flatnonzero(wanted[:-1])
    spooled = [list(filter(is_spooled, pieces)), [] if right.dataset else right.pieces(needed)]
    spool = Spool([side.plan.schema for side in sides], spooled)
    places = np.append(np.cumsum(wanted[:-1]) - 1, -1)

    parts: list[Pairs] = []
    first = waiting = 0
    for piece in pieces:
        row_bytes = left.row_bytes + right.row_bytes
        step = max(1, PARTITION_BYTES // row_bytes) if is_spooled(piece) else len(piece.rows)
        for start in range(0, len(piece.rows), step):
            count = min(step, len(piece.rows) - start)
            own, partners = matching.left[first : first + count], matching.right[first : first + count]
            source: Piece | Spooled = piece
            if is_spooled(piece):
                source, waiting = Spooled(spool, _LEFT, np.arange(waiting, waiting + count)), waiting + count
            rows = right.dataset or Spooled(spool, _RIGHT, places[partners])
            parts.append(Pairs(columns, source, rows, partners, first, count * row_bytes, (sides, own)))
            first += count
    return parts


def columns_of(sides: Sequence[Side]) -> Columns:
    names = [{name: f"{side.label}_{name}" for name in side.plan.schema.names} for side in sides]
    fields = [
        each.with_name(own[each.name]).with_nullable(True)
        for side, own in zip(sides, names)
        for each in side.plan.schema
    ]
    contents = [content_columns(side.plan.schema, side.on) for side in sides]
    block_rows = max(1, _BLOCK_BYTES // sum(side.row_bytes for side in sides))
    return Columns(pa.schema(fields), names, contents, block_rows)


@dataclass(eq=False)
class Pairs(Partition):
    columns: Columns
    left: Piece | Spooled
    right: Dataset | Spooled
    partners: Rows
    """Each row's position on the right, or -1."""
    first: int
    size: int
    origin: tuple[Sequence[Side], Rows] | str | None
    """The sides and each row's position on the left; or, once pickled, the fingerprint that they gave."""
    marks: Array | None = field(default=None, init=False)
    """Known once the contents have been read."""

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        shared, done, marks = self.columns, 0, []
        schema = shared.schema if columns is None else pa.schema(map(shared.schema.field, columns))
        kept = set(schema.names)
        wanted = [[own for own, name in names.items() if name in kept] for names in shared.names]
        checked = all(set(contents) <= set(own) for contents, own in zip(shared.contents, wanted))
        for left in self._left_batches(wanted[_LEFT]):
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
        sides, rows = self.origin
        picks = rows[first + row], self.partners[first + row]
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

    def _left_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        left, step = self.left, self.columns.block_rows
        if isinstance(left, Piece):
            return left.batches(names, step)
        names = names or list(self.columns.names[_LEFT])[:1]
        starts = range(0, len(left.rows), step)
        return (left.spool.fetch(left.side, left.rows[start : start + step], names) for start in starts)

    def _right_batch(self, span: slice, names: list[str]) -> pa.RecordBatch:
        right, found = self.right, self.partners[span] >= 0
        if not names:
            return pa.record_batch({})
        if not found.any():
            kinds = (self.columns.schema.field(self.columns.names[_RIGHT][name]).type for name in names)
            return pa.record_batch([to_plain(pa.nulls(len(found), kind)) for kind in kinds], names)
        if isinstance(right, Spooled):
            data = right.spool.fetch(right.side, right.rows[span][found], names)
        else:
            [data] = right.record_batches(Request(self.partners[span][found], (), names))
            data = pa.record_batch(list(map(to_plain, data.columns)), names)
        if found.all():
            return data
        return data.take(pc.if_else(from_numpy(found), from_numpy(np.cumsum(found) - 1), None))

    def fingerprint(self) -> str | None:
        if not isinstance(self.origin, tuple):
            return self.origin
        (left, right), rows = self.origin
        contents = [left.fingerprint, right.fingerprint]
        picks = xxhash.xxh3_128_hexdigest(rows.tobytes() + self.partners.tobytes())
        return None if None in contents else identity_of(contents, picks)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.left, Spooled) or isinstance(self.right, Spooled):
            # The spool is on this machine alone, so the rows themselves must travel.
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
