"""`fl.mix`: a blend of datasets, computed from the position alone."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.chunk import Chunk, Request
from feedline.batch.merge import groups
from feedline.dataset.base import Dataset, identity_of
from feedline.dataset.combine import Concatenated, checked
from feedline.errors import DataError, UsageError
from feedline.order.permutation import derive_key, permute


def mix(
    datasets: Iterable[Dataset], weights: Sequence[float], seed: int = 0, size: int | None = None
) -> Dataset:
    """A view of `size` rows (by default as many as the parts have), shared among the parts by weight.

    The parts are evenly interleaved. Each runs through one fresh permutation of its rows after another, and
    goes on in the next epoch from where it stopped.
    """
    parts = checked(datasets, "mix")
    if len(weights) != len(parts) or not all(0 <= weight < np.inf for weight in weights) or not sum(weights):
        raise UsageError(
            f"fl.mix needs a weight of 0 or more for each of {len(parts)} datasets, not {list(weights)}"
        )
    if empty := [number for number, part in enumerate(parts) if weights[number] and not len(part)]:
        raise DataError(f"dataset {empty[0]} is empty, so it cannot have a weight")
    size = sum(map(len, parts)) if size is None else int(size)
    if size < 0:
        raise UsageError(f"size must not be negative, but is {size}")
    totals = list(accumulate(Fraction(float(weight)) for weight in weights))
    edges = [0, *(round(total * size / totals[-1]) for total in totals)]
    counts = [stop - start for start, stop in pairwise(edges)]
    if unused := [number for number, count in enumerate(counts) if size and weights[number] and not count]:
        raise UsageError(f"dataset {unused[0]} would get none of {size:,} rows; raise its weight or the size")
    return _Mixed(Concatenated(parts), counts, seed)


class _Mixed(Dataset):
    changes_by_epoch = True

    def __init__(self, whole: Concatenated, counts: list[int], seed: int) -> None:
        self.whole, self.parents, self.counts, self.seed = whole, (whole,), counts, seed

    def __len__(self) -> int:
        return sum(self.counts)

    @property
    def schema(self) -> pa.Schema:
        return self.whole.schema

    @cached_property
    def identity(self) -> str:
        return identity_of("mix", self.whole.identity, self.counts, derive_key(self.seed))

    def fetch(self, request: Request) -> Chunk:
        return self.whole.fetch(
            request.redirect(self._locate(request.rows, request.epoch, 0, len(self.counts)))
        )

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        self.whole.read_ahead(self._locate(rows, epoch, 0, len(self.counts)), epoch)

    def _locate(self, positions: Rows, epoch: int, first: int, stop: int) -> Rows:
        """Rows of the whole, for positions in the blend of the parts `first` to `stop - 1`."""
        rows = np.empty(len(positions), np.int64)
        if not len(positions):
            return rows
        if stop - first == 1:
            size = len(self.whole.parents[first])
            passes, places = np.divmod(positions + epoch * self.counts[first], size)
            for number, picked in groups(passes):
                rows[picked] = permute(places[picked], size, derive_key("mix", self.seed, first, number))
            return rows + self.whole.starts[first]
        # Deal the positions evenly between the two halves, as a line is drawn on a grid.
        middle = (first + stop) // 2
        share, total = sum(self.counts[first:middle]), sum(self.counts[first:stop])
        scaled = (positions if share * total < 2**62 else positions.astype(object)) * share + total // 2
        before = (scaled // total).astype(np.int64)
        left = (scaled % total + share >= total).astype(bool)
        rows[left] = self._locate(before[left], epoch, first, middle)
        rows[~left] = self._locate((positions - before)[~left], epoch, middle, stop)
        return rows
