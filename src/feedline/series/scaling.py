"""Standardising series, and the way back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.batch.arrays import Array, Rows
from feedline.errors import UsageError
from feedline.series.values import Series

_ROUNDING = 8 * np.finfo(np.float64).eps


def standard_scales(series: Series, lengths: Rows, firsts: Rows | None = None) -> Array:
    """`[3, series, channels]`: the mean of the first `lengths` steps, one over their deviation, and that.

    Given the `firsts` of groups of neighbouring rows, each group is measured as one series.
    """
    counts, means, squares = series.moments(lengths)
    with np.errstate(all="ignore"):
        if firsts is not None and len(firsts) < len(lengths):
            counts, means, squares = _pool(counts, means, squares, firsts)
        deviations = np.sqrt(squares / np.maximum(counts, 1))
    if not np.isfinite(deviations).all():
        row = int(np.argwhere(~np.isfinite(deviations))[0, 0])
        raise series.error(row, "has values too large to standardise; rescale them, or pass scale=None")
    # A constant series is only shifted, and so is one that varies by rounding alone.
    deviations[deviations <= _ROUNDING * np.abs(means)] = 1
    return np.stack([means, 1 / deviations, deviations])


def _pool(counts: Array, means: Array, squares: Array, firsts: Rows) -> tuple[Array, Array, Array]:
    sizes = np.diff(firsts, append=len(counts))

    def total(values: Array) -> Array:
        return np.repeat(np.add.reduceat(values, firsts), sizes, axis=0)

    origin = np.repeat(means[firsts], sizes, axis=0)
    mean = origin + total(counts * (means - origin)) / np.maximum(total(counts), 1)
    return total(counts), mean, total(squares + counts * (means - mean) ** 2)


def no_scales(series: Series) -> Array:
    scales = np.ones((3, len(series.lengths), series.channels))
    scales[0] = 0
    return scales


def unscale(values: Any, batch: Mapping[str, Any]) -> Any:
    """`values`, with the axes of the batch's `y` and any number of steps, in the original units."""
    if not {"mean", "std", "series"} <= batch.keys():
        raise UsageError("unscale needs a batch of scaled windows, with its columns mean, std and series")
    mean, std, leading = batch["mean"], batch["std"], np.ndim(batch["series"])
    shape = tuple(values.shape)
    if len(shape) <= leading or shape[:leading] + shape[leading + 1 :] != tuple(mean.shape):
        wanted = [*mean.shape[:leading], "steps", *mean.shape[leading:]]
        raise UsageError(f"unscale needs values of shape [{', '.join(map(str, wanted))}], not {list(shape)}")
    over_steps = (slice(None),) * leading + (None,)
    return values * std[over_steps] + mean[over_steps]
