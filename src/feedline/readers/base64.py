"""Tensors written as base64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate, from_lengths, from_numpy
from feedline.batch.types import tensor_type
from feedline.errors import UsageError
from feedline.kernels.fields import decode_base64
from feedline.kernels.vectors import PADDING
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.faults import Fault, quoted
from feedline.settings import limits

_PAD = ord("=")


@dataclass(frozen=True, init=False)
class Base64:
    """A column of tensors, each the standard padded base64 of its raw row-major values.

    The first axis of `shape` may vary: it is then the name of the column that gives its length, or -1 if none
    does. Values are little-endian unless `dtype` says otherwise, as `">f4"` does.
    """

    dtype: np.dtype[Any]
    shape: tuple[Any, ...]

    def __init__(self, dtype: Any, shape: Sequence[int | str | None] | int | str = (-1,)) -> None:
        try:
            element = np.dtype(dtype.to_pandas_dtype() if isinstance(dtype, pa.DataType) else dtype)
        except TypeError:
            element = np.dtype(object)
        if element.kind not in "iuf" or element.itemsize > 8:
            raise UsageError(f"Base64 needs a type of number, such as 'float32' or 'int64', not {dtype!r}")
        given = (shape,) if isinstance(shape, int | str) else shape
        axes = tuple(-1 if axis in (None, "*") else axis for axis in given)
        object.__setattr__(self, "dtype", element)
        object.__setattr__(self, "shape", axes)
        if not all(isinstance(axis, int | np.integer) and axis > 0 for axis in self._item_shape):
            raise UsageError(
                f"only the first axis of a Base64 shape may vary, and others are positive: {shape!r}"
            )
        if self.item_bytes > limits.tensor_bytes:
            raise UsageError(f"{shape!r} is more than fl.limits.tensor_bytes = {limits.tensor_bytes:,}")

    @property
    def count_column(self) -> str | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], str) else None

    @property
    def _ragged(self) -> bool:
        return self.count_column is not None or self.shape[:1] == (-1,)

    @property
    def _item_shape(self) -> tuple[int, ...]:
        return self.shape[self._ragged :]

    @property
    def item_bytes(self) -> int:
        return math.prod(map(int, self._item_shape)) * self.dtype.itemsize

    @property
    def type(self) -> pa.DataType:
        item = tensor_type(pa.from_numpy_dtype(self.dtype.newbyteorder("=")), self._item_shape)
        return pa.large_list(item) if self._ragged else item

    def decode(self, cells: Cells, column: int, counts: Array | None, faults: list[Fault]) -> pa.Array:
        """One column of unescaped `cells`, which is number `column` in `faults`. A faulty row holds nothing of use."""
        starts, stops = cells.spans[:, 0].T.astype(np.int64)
        lengths, item = stops - starts, self.item_bytes
        padded = (lengths > 0) & (cells.data[stops - 1] == _PAD)
        sizes = lengths // 4 * 3 - padded - (padded & (cells.data[stops - 2] == _PAD))
        counted = counts if counts is not None else sizes // item if self._ragged else np.ones_like(sizes)
        misfit = (
            (lengths % 4 != 0)
            | (sizes % item != 0)
            | (sizes // item != counted)
            | (sizes > limits.tensor_bytes)
        )

        def describe(row: int) -> str:
            shape = [int(counted[row])] * self._ragged + list(self._item_shape)
            expected = f"{int(counted[row]) * item} bytes for {self.dtype.name} {shape}"
            if counts is None and self._ragged:
                expected = f"a multiple of {item} bytes"
            if lengths[row] % 4:
                return f"expected {expected}, found {lengths[row]} characters, which is not whole base64"
            if sizes[row] > limits.tensor_bytes:
                return f"{sizes[row]} bytes are more than fl.limits.tensor_bytes = {limits.tensor_bytes:,}"
            return f"expected {expected}, found {sizes[row]} bytes"

        if misfit.any():
            faults.append(Fault(column, np.flatnonzero(misfit), describe))
        kept = np.where(misfit, 0, sizes)
        out, wrong, scratch = (
            allocate((int(kept.sum()),), np.uint8),
            np.empty_like(kept),
            np.empty(PADDING, np.uint8),
        )
        decode_base64(
            cells.data.ctypes.data, starts.copy(), kept, out.ctypes.data, scratch.ctypes.data, wrong
        )

        def describe_character(row: int) -> str:
            found = quoted(cells.raw(row, 0)[wrong[row] :][:1])
            return f"expected base64, found {found} at character {wrong[row] + 1}"

        if len(rows := np.flatnonzero(wrong >= 0)):
            faults.append(Fault(column, rows, describe_character))
        items = from_numpy(out.view(self.dtype).reshape(-1, *self._item_shape))
        return from_lengths(kept // item, items) if self._ragged else items
