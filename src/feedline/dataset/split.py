"""`Dataset.split`. Which rows go where is part of the format: tests pin it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, to_numpy
from feedline.batch.retype import to_plain
from feedline.dataset.base import Dataset
from feedline.dataset.views import Taken, settled
from feedline.errors import DataError, UsageError
from feedline.order.permutation import derive_key, permute

_STEP = 1 << 20


def split(dataset: Dataset, sizes: Sequence[float], seed: int, by: str | None) -> tuple[Dataset, ...]:
    count, key = len(dataset), derive_key("Dataset.split", seed)
    ends = _ends(sizes, count)
    if by is None:
        parts = np.empty(count, np.min_scalar_type(len(ends)))
        for start in range(0, count, _STEP):
            slots = permute(np.arange(start, min(start + _STEP, count)), count, key)
            parts[start : start + _STEP] = np.searchsorted(ends, slots, side="right")
    else:
        parts = _parts_by_group(dataset, by, ends, key)
    return tuple(Taken(settled(dataset), np.flatnonzero(parts == part)) for part in range(len(ends)))


def _ends(sizes: Sequence[float], count: int) -> Rows:
    if len(sizes) >= 2 and min(sizes) >= 0:
        if all(isinstance(size, int | np.integer) for size in sizes) and sum(sizes) == count:
            return np.cumsum(sizes, dtype=np.int64)
        if abs(sum(sizes) - 1) < 1e-6:
            return np.floor(np.cumsum(sizes) / sum(sizes) * count + 0.5).astype(np.int64)
    raise UsageError(
        f"split needs fractions that add up to 1, or counts that add up to {count:,}, not {list(sizes)}"
    )


def _parts_by_group(dataset: Dataset, by: str, ends: Rows, key: int) -> Rows:
    import pyarrow.compute as pc

    values = to_plain(dataset.select(by).to_arrow()[by])
    if pa.types.is_nested(values.type):
        raise UsageError(f"cannot split by {by!r}, whose values are nested")
    if pa.types.is_float16(values.type):  # Arrow cannot sort these.
        values = values.cast(pa.float32())
    # Groups are numbered by value, so the same rows in another order split the same way.
    encoded = values.dictionary_encode(null_encoding="encode")
    ranks = np.argsort(to_numpy(pc.array_sort_indices(encoded.dictionary))[0])
    slots = permute(ranks, len(ranks), key)[to_numpy(encoded.indices)[0]]
    wanted = np.diff(ends, prepend=0) > 0
    if len(ranks) < wanted.sum():
        raise DataError(f"column {by!r} has {len(ranks)} different values, too few for {wanted.sum()} parts")
    filled = np.concatenate([[0], np.cumsum(np.bincount(slots))])
    cuts = [0]
    for part, end in enumerate(ends):  # Cut where the size is nearest, but leave no part without a group.
        nearest = int(np.abs(filled - end).argmin())
        cuts.append(int(min(max(nearest, cuts[-1] + wanted[part]), len(ranks) - wanted[part + 1 :].sum())))
    return np.searchsorted(cuts[1:], slots, side="right")
