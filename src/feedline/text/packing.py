"""`fl.text.pack`: documents laid end to end in rows of one length. A row is assembled when it is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Array, Rows, allocate
from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import Pad
from feedline.batch.types import tensor_type
from feedline.dataset.base import Dataset, identity_of
from feedline.dataset.spans import Spans
from feedline.errors import RecordError, UnsupportedTypeError, UsageError
from feedline.kernels.grouping import group_by
from feedline.kernels.packing import best_fit, fill_packs, list_segments, make_labels, renumber
from feedline.order.checks import whole
from feedline.order.permutation import derive_key, permute

LABELS, POSITIONS, SEGMENTS = "labels", "position_ids", "segment_ids"


def pack(
    dataset: Dataset, columns: str | Sequence[str], length: int, split: bool = True, seed: int | None = None
) -> Packed:
    """A view whose rows hold `length` items of each column, with `position_ids` and `segment_ids`.

    Documents run on from row to row or, with `split=False`, stay whole and are placed by best fit. A `seed`
    shuffles them first. Positions count from 0 in each segment; segments count from 1, and 0 marks padding.

    `"labels"` is -100 at padding and at the start of each segment, so that no document predicts the next. If the
    dataset has no such column, naming it among `columns` makes it from the first of the others.
    """
    if not isinstance(dataset, Dataset):
        raise UnsupportedTypeError(
            f"fl.text.pack takes a Dataset, not {type(dataset).__name__}; see fl.write"
        )
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or len({*names, POSITIONS, SEGMENTS}) < len(names) + 2:
        raise UsageError(f"pack needs different columns, other than {POSITIONS} and {SEGMENTS}, not {names}")
    if whole(length, "length", 1) >= 2**31:
        raise UsageError(f"length must be less than 2**31, but is {length}")
    key = None if seed is None else derive_key("pack", whole(seed, "seed"))
    return Packed(dataset, names, int(length), bool(split), key)


@dataclass(frozen=True)
class Report:
    documents: int
    empty: int
    """Documents without tokens, which are in no row."""
    tokens: int
    padding: int


class Segments(NamedTuple):
    """Row i holds the segments `edges[i]` to `edges[i + 1] - 1`: `counts` tokens of `documents`, from `starts`."""

    edges: Rows
    documents: Rows
    starts: Rows
    counts: Rows


class Packed(Dataset):
    def __init__(self, parent: Dataset, names: list[str], length: int, split: bool, key: int | None) -> None:
        self.parents, self.names, self.length = (parent,), names, length
        stored = [name for name in names if name != LABELS or name in parent.schema.names] or names
        self._spans = Spans(parent, stored)
        self._forms = dict(zip(stored, self._spans.forms))
        self._fillers = [
            Pad.of(parent.schema.field(name)).filler(form.dtype, name) for name, form in self._forms.items()
        ]
        self._label_source = self._find_label_source() if LABELS in names else None

        lengths = self._spans.lengths
        order = np.arange(len(lengths))
        order = order if key is None else permute(order, len(order), key)
        order = order if lengths.all() else order[lengths[order] > 0]
        self._first_documents = np.empty(0, np.int64)
        if not split:
            _check_fit(lengths, length, stored[0])
            places, self._first_documents = _fit(lengths[order], length)
            order = order[places]
        self._order, self._offsets = order, np.zeros(len(order) + 1, np.int64)
        np.cumsum(lengths[order], out=self._offsets[1:])
        tokens = int(self._offsets[-1])
        self._size = -(-tokens // length) if split else len(self._first_documents) - 1
        self._facts = [length, split, key]
        self.report = Report(len(lengths), len(lengths) - len(order), tokens, self._size * length - tokens)

    def _find_label_source(self) -> str | None:
        name = LABELS if LABELS in self._forms else next(iter(self._forms))
        if self._forms[name].dtype.kind in "iu" and not self._forms[name].shape:
            return name
        if name != LABELS:
            raise UnsupportedTypeError(
                f"labels are made from whole numbers, which column {name!r} does not hold"
            )
        return None

    def __len__(self) -> int:
        return self._size

    @cached_property
    def schema(self) -> pa.Schema:  # type: ignore[override]
        kinds = {
            name: tensor_type(pa.from_numpy_dtype(form.dtype), form.shape)
            for name, form in self._forms.items()
        }
        if self._label_source and not (LABELS in kinds and pa.types.is_signed_integer(kinds[LABELS])):
            kinds[LABELS] = pa.int64()
        kinds |= {POSITIONS: pa.int32(), SEGMENTS: pa.int32()}
        return pa.schema(
            [(name, pa.list_(kinds[name], self.length)) for name in [*self.names, POSITIONS, SEGMENTS]]
        )

    @cached_property
    def identity(self) -> str:
        # A transform keeps its dataset's identity, yet may change the lengths and so every row.
        lengths = xxhash.xxh3_128_hexdigest(self._spans.lengths.data)
        return identity_of("pack", self.parents[0].identity, lengths, self._facts)

    @property
    def recipe(self) -> str | None:
        return super().recipe and identity_of(super().recipe, self.names)

    @property
    def nbytes(self) -> int:
        return self.parents[0].nbytes

    def segments(self, rows: Sequence[int] | Array) -> Segments:
        """Which parts of which documents these rows hold. Documents are positions in the dataset that was packed."""
        return self._segments(self.positions(rows))

    def _segments(self, rows: Rows) -> Segments:
        edges = np.empty(len(rows) + 1, np.int64)
        room = 2 * len(rows) * (1 + len(self._order) // max(1, self._size))
        while True:
            found = allocate((3, room), np.int64)
            list_segments(rows, self.length, self._order, self._offsets, self._first_documents, edges, found)
            if edges[-1] <= room:
                return Segments(edges, *found[:, : edges[-1]])
            room = int(edges[-1])

    @cached_property
    def _padding(self) -> list[Array]:
        return [
            np.full((self.length, *form.shape), filler[0])
            for form, filler in zip(self._spans.forms, self._fillers)
        ]

    def fetch(self, request: Request) -> Chunk:
        wanted = self._fields if request.columns is None else request.columns
        labels_from = self._label_source if LABELS in wanted else None
        edges, documents, starts, counts = self._segments(request.rows)
        located = self._spans.locate(documents, starts, counts, request.seed_key)
        shape, padding = (len(request.rows), self.length), self._padding
        made = {name: allocate((*shape, *form.shape), form.dtype) for name, form in self._forms.items()}
        columns = [
            (out.ctypes.data, row[0].nbytes, row.ctypes.data) for out, row in zip(made.values(), padding)
        ]
        made[POSITIONS] = allocate(shape if POSITIONS in wanted or labels_from else (0,), np.int32)
        made[SEGMENTS] = allocate(shape if SEGMENTS in wanted else (0,), np.int32)
        positions, segments = made[POSITIONS].reshape(-1), made[SEGMENTS].reshape(-1)
        fill_packs(
            edges, counts, located.addresses, np.array(columns, np.int64), self.length, positions, segments
        )
        if labels_from:
            tokens = made[labels_from]
            keeps_type = labels_from == LABELS and tokens.dtype.kind == "i"
            made[LABELS] = tokens if keeps_type else allocate(shape, np.int64)
            make_labels(tokens.reshape(-1), positions, made[LABELS].reshape(-1))
        return Chunk({name: made[name] for name in wanted})

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        if not self._spans.in_place:
            self.parents[0].read_ahead(self._segments(rows).documents)


def _check_fit(lengths: Rows, length: int, column: str) -> None:
    if len(over := np.flatnonzero(lengths > length)):
        raise RecordError(
            f"its {lengths[over[0]]} tokens do not fit in a row of {length} (too long: {len(over):,} of "
            f"{len(lengths):,} examples); use split=True, raise length to {lengths.max()}, or filter them out",
            column=column,
            row=int(over[0]),
        )


def _fit(lengths: Rows, length: int) -> tuple[Rows, Rows]:
    """Best-fit decreasing: the documents in packed order, and the edges of the packs in that order."""
    by_length, edges = group_by(lengths)
    room, links, dealt, packs = np.empty((4, len(lengths)), np.int64)
    best_fit(lengths[by_length], length, np.full(len(edges), -1), room, links, dealt)
    packs[by_length] = dealt
    # Packs follow their first documents, so that unshuffled training does not go from long to short.
    renumber(packs, np.full(int(dealt.max(initial=0)) + 1, -1))
    return group_by(packs)
