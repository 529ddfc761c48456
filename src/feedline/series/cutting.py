"""What a window holds, and how it is cut from its series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedline.batch.arrays import Array, Rows, allocate
from feedline.batch.types import parse_type, tensor_type
from feedline.dataset.spans import Spans, item_form, join_spans
from feedline.errors import UsageError
from feedline.kernels.series import LANES, copy_windows, scale_channels, scale_windows
from feedline.series.scaling import no_scales
from feedline.series.values import FILLED, Series, check_choice


def output_type(series: Series, scale: str | None, dtype: DTypeLike | None) -> np.dtype[Any]:
    check_choice(scale, "scale", "standard", None)
    if dtype is None:
        return np.dtype(np.float32) if scale else series.stored.dtype
    kind = parse_type(dtype)
    if kind not in (pa.float32(), pa.float64()):
        raise UsageError(f"dtype must be float32 or float64, not {dtype!r}; for another type, use .cast")
    return np.dtype(kind.to_pandas_dtype())


@dataclass
class Cutter:
    series: Series
    scales: Array | None
    dtype: np.dtype[Any]
    channel_axis: bool

    def __post_init__(self) -> None:
        series, dataset = self.series, self.series.dataset
        self.shape = series.form.shape or ((1,) if self.channel_axis else ())
        """Of one step."""
        self._converts = self.dtype not in (series.stored.dtype, series.form.dtype) or self.scales is not None
        self._scales = no_scales(series) if self._converts and self.scales is None else self.scales
        self._marks = None
        if FILLED in dataset.schema.names and pa.types.is_nested(dataset.schema.field(FILLED).type):
            self._marks = Spans(dataset, [FILLED])
            fits = item_form(dataset, FILLED) == series.form._replace(dtype=np.dtype(bool))
            if not (fits and np.array_equal(self._marks.lengths, series.lengths)):
                raise UsageError(
                    f"column {FILLED!r} must have a boolean for each value, or else another name"
                )

    def fields(self, input_length: int, output_length: int | None) -> list[pa.Field]:
        """Without an `output_length`, targets are ragged."""

        def pair(suffix: str, kind: pa.DataType) -> list[pa.Field]:
            step = tensor_type(kind, self.shape)
            target = pa.large_list(step) if output_length is None else pa.list_(step, output_length)
            return [pa.field("x" + suffix, pa.list_(step, input_length)), pa.field("y" + suffix, target)]

        fields = pair("", pa.from_numpy_dtype(self.dtype))
        fields += [pa.field("series", pa.int64()), pa.field("start", pa.int64())]
        if self.scales is not None:
            fields += [pa.field(name, tensor_type(pa.float64(), self.shape)) for name in ("mean", "std")]
        return fields + (pair("_filled", pa.bool_()) if self._marks else [])

    def cut(self, addresses: Rows, rows: Rows, input_length: int, output_length: int) -> dict[str, Array]:
        """The values at `addresses`, which belong to the series `rows`, and their statistics."""
        count, series, scales = len(rows), self.series, self._scales
        dtype = self.dtype if self._converts else series.form.dtype
        x, y = (allocate((count, length, *self.shape), dtype) for length in (input_length, output_length))
        if scales is None:
            width = series.form.item_bytes
            copy_windows(addresses, x.ctypes.data, input_length * width, y.ctypes.data, output_length * width)
            return {"x": x.astype(self.dtype, copy=False), "y": y.astype(self.dtype, copy=False)}
        flat = (
            x.reshape(count, input_length * series.channels),
            y.reshape(count, output_length * series.channels),
        )
        if series.channels == 1:
            mean, std = allocate((2, count, 1), np.float64)
            scale_windows(addresses, rows, scales, series.like, *flat, mean, std)
        else:
            scale_channels(
                addresses, rows, scales, series.like, *flat, np.empty((2, series.channels + LANES))
            )
            mean, std = scales[rows, 0], scales[rows, 1]
        if self.scales is None:
            return {"x": x, "y": y}
        return {
            "x": x,
            "y": y,
            "mean": mean.reshape(count, *self.shape),
            "std": std.reshape(count, *self.shape),
        }

    def marks(self, rows: Rows, starts: Rows, input_length: int, output_length: int) -> dict[str, Array]:
        """Which values of each window were filled in, if the dataset says."""
        if self._marks is None:
            return {}
        counts = np.full(len(rows), input_length + output_length)
        located = self._marks.locate(rows, starts, counts)
        marks = join_spans(located.addresses[0], counts, self._marks.forms[0])
        marks = marks.reshape(len(rows), input_length + output_length, *self.shape)
        return {"x_filled": marks[:, :input_length].copy(), "y_filled": marks[:, input_length:].copy()}
