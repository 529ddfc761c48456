"""Rows that stay on the device, where each batch is gathered from them."""

from itertools import pairwise
from typing import Any

import numpy as np

from feedline.batch.arrays import Rows
from feedline.batch.batch import Batch
from feedline.batch.chunk import Request
from feedline.batch.frameworks import upload
from feedline.dataset.base import Dataset
from feedline.errors import UsageError
from feedline.extras import require

_UPLOAD_ROWS = 4096


class Resident:
    """`rows` of a dataset, fetched once."""

    def __init__(self, dataset: Dataset, rows: Rows, device: Any) -> None:
        self._torch, self._device = require("torch", "torch"), device
        self._rows = np.sort(rows)
        self._columns: dict[str, Any] = {}
        for start in range(0, len(rows), _UPLOAD_ROWS):
            own = self._rows[start : start + _UPLOAD_ROWS]
            (batch,) = dataset.batches(Request(own, seed_key=0))
            if not start:
                _check_constant(batch, dataset.batches(Request(own, epoch=1, seed_key=1))[0])
            for name, values in batch.items():
                tensor = self._torch.from_numpy(values)
                if not start:
                    self._columns[name] = tensor.new_empty((len(rows), *tensor.shape[1:]), device=device)
                self._columns[name][start : start + len(own)] = tensor

    def batches(self, request: Request) -> list[Batch]:
        places = upload(self._torch.from_numpy(np.searchsorted(self._rows, request.rows)), self._device)
        sizes = np.diff(request.bounds).tolist()
        # After a plain `split`, autograd would take a change in place to one batch for a change to all.
        gathered = (self._gather(column, places) for column in self._columns.values())
        pieces = [column.unsafe_split_with_sizes(sizes) for column in gathered]
        batches = [Batch(zip(self._columns, values)) for values in zip(*pieces)]
        for batch, (start, stop) in zip(batches, pairwise(request.bounds)):
            batch._rows, batch._seeds = request.rows[start:stop], request.seed_key
            batch._lengths, batch._left = {}, ()
        return batches

    def _gather(self, column: Any, places: Any) -> Any:
        if column.dtype.is_signed or column.itemsize == 1:
            return column[places]
        # PyTorch promises few operations on wide unsigned types.
        return column.view(getattr(self._torch, f"int{8 * column.itemsize}"))[places].view(column.dtype)


def _check_constant(batch: Batch, in_other_epoch: Batch) -> None:
    for name, values in batch.items():
        if not isinstance(values, np.ndarray) or name in batch.lengths:
            raise UsageError(
                f"resident=True keeps only columns of a fixed shape; leave out {name!r} with .select"
            )
        if values.tobytes() != in_other_epoch[name].tobytes():
            raise UsageError(
                f"column {name!r} changes from epoch to epoch, and resident=True would freeze it"
            )
