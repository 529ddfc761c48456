"""What a window holds, and how it is cut from its series."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedline.batch.arrays import Array, Rows, allocate
from feedline.batch.types import parse_type, tensor_type
from feedline.dataset.spans import Located, Spans, item_form, join_spans
from feedline.errors import UsageError
from feedline.kernels.series import LANES, copy_windows, scale_spans
from feedline.series.scaling import no_scales
from feedline.series.values import FILLED, Series, check_choice

_RESIDENT_BYTES = 64 << 20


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
        converts = self.dtype not in (series.stored.dtype, series.form.dtype) or self.scales is not None
        self._form = series.form._replace(dtype=self.dtype) if converts else series.form
        self.step_bytes = self._form.item_bytes
        self._scales = no_scales(series) if converts and self.scales is None else self.scales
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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "resident"}

    @cached_property
    def resident(self) -> Located | None:
        """Where each series starts, converted, if all together are small enough to be kept at hand."""
        series, dataset = self.series, self.series.spans.dataset
        is_fixed = series.spans.in_place or (dataset.recipe is not None and not dataset.calls_python)
        if not is_fixed or series.lengths.sum() * self.step_bytes > _RESIDENT_BYTES:
            return None
        parts = [
            self._convert(located, rows, series.lengths[rows])
            for rows, located in series.scan(series.lengths)
        ]
        return Located(np.concatenate([part.addresses for part in parts], axis=1), parts)

    def locate(self, rows: Rows, starts: Rows, steps: int, seed_key: int = 0) -> Located:
        """Steps of series, converted."""
        counts = np.full(len(rows), steps)
        return self._convert(self.series.spans.locate(rows, starts, counts, seed_key), rows, counts)

    def _convert(self, located: Located, rows: Rows, counts: Rows) -> Located:
        if self._scales is None:
            return located
        channels, like = self.series.channels, self.series.like
        out, cycle = allocate((int(counts.sum()) * channels,), self.dtype), np.empty((2, channels + LANES))
        scale_spans(located.addresses[0], counts, rows, self._scales, like, out, cycle)
        return Located(located.addresses, out)

    def cut(self, addresses: Rows, input_length: int, output_length: int) -> dict[str, Array]:
        """The windows at the addresses of converted steps."""
        lengths, width = (input_length, output_length), self.step_bytes
        x, y = (allocate((len(addresses), length, *self.shape), self._form.dtype) for length in lengths)
        copy_windows(addresses, x.ctypes.data, input_length * width, y.ctypes.data, output_length * width)
        return {"x": x.astype(self.dtype, copy=False), "y": y.astype(self.dtype, copy=False)}

    def statistics(self, rows: Rows) -> dict[str, Array]:
        if self.scales is None:
            return {}
        mean, std = (
            each.take(rows, axis=0, mode="clip").reshape(len(rows), *self.shape) for each in self.scales[::2]
        )
        return {"mean": mean, "std": std}

    def marks(self, rows: Rows, starts: Rows, input_length: int, output_length: int) -> dict[str, Array]:
        """Which values of each window were filled in, if the dataset says."""
        if self._marks is None:
            return {}
        counts = np.full(len(rows), input_length + output_length)
        located = self._marks.locate(rows, starts, counts)
        marks = join_spans(located.addresses[0], counts, self._marks.forms[0])
        marks = marks.reshape(len(rows), input_length + output_length, *self.shape)
        return {"x_filled": marks[:, :input_length].copy(), "y_filled": marks[:, input_length:].copy()}
