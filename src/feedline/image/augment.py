"""Random crops and flips of decoded images."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate
from feedline.batch.batch import Batch
from feedline.batch.types import tensor_type
from feedline.errors import UsageError
from feedline.image.arguments import Size, height_and_width, image_form
from feedline.image.boxes import box_field, move_boxes
from feedline.kernels.image_arrays import FLIP, VERTICAL_FLIP, crop_into, flip_into
from feedline.source.transform import Transform, arrow_column


def random_crop(column: str, size: Size, padding: int = 0, boxes: str | None = None) -> Transform:
    """A random window of `size`, from the image with `padding` zeros around it."""
    return RandomCrop(column, size, padding, boxes)


def random_flip(column: str, p: float = 0.5, vertical: bool = False, boxes: str | None = None) -> Transform:
    """Mirror each image with probability `p`: left to right, or top to bottom if `vertical`."""
    return RandomFlip(column, p, vertical, boxes)


class _Augment(Transform):
    def __init__(self, column: str, boxes: str | None) -> None:
        self.column, self.boxes = column, boxes
        self.inputs = [column] if boxes is None else [column, boxes]

    def _sides(self, height: int, width: int) -> tuple[int, int]:
        return height, width

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        form = image_form(schema.field(self.column))
        shape = [*form.shape[:-2], *self._sides(*form.shape[-2:])]
        images = pa.field(self.column, tensor_type(pa.from_numpy_dtype(form.dtype), shape))
        return [images, *(box_field(schema.field(name)) for name in self.inputs[1:])]


def _as_bytes(images: Array) -> Array:
    """`[rows, channels, height, bytes of a line]`."""
    shape = len(images), math.prod(images.shape[1:-2]), *images.shape[-2:]
    return np.ascontiguousarray(images).reshape(shape).view(np.uint8)


class RandomCrop(_Augment):
    def __init__(self, column: str, size: Size, padding: int, boxes: str | None) -> None:
        super().__init__(column, boxes)
        if not isinstance(padding, Integral) or padding < 0:
            raise UsageError(f"padding must be a whole number of pixels, 0 or more, not {padding!r}")
        self.size: tuple[int, int] = height_and_width(size)
        self.padding: int = int(padding)

    def _sides(self, height: int, width: int) -> tuple[int, int]:
        if self.size[0] > height + 2 * self.padding or self.size[1] > width + 2 * self.padding:
            raise UsageError(
                f"a crop of {self.size} does not fit in the {(height, width)} images of {self.column!r} "
                f"with padding={self.padding}"
            )
        return self.size

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        images = batch[self.column]
        out = allocate((*images.shape[:-2], *self.size), images.dtype)
        corners = np.empty((len(images), 2), np.int64)
        crop_into(_as_bytes(images), batch.seeds, self.padding, images.itemsize, corners, _as_bytes(out))
        if self.boxes is None:
            return {self.column: out}
        sides, window = np.array(images.shape[:-3:-1]), np.array(self.size[::-1])
        bounds = np.clip(np.hstack([-corners, sides - corners]), 0, np.tile(window, 2))
        moved = move_boxes(
            self.boxes, arrow_column(batch, self.boxes), np.ones_like(corners), -corners, bounds
        )
        return {self.column: out, self.boxes: moved}


class RandomFlip(_Augment):
    def __init__(self, column: str, p: float, vertical: bool, boxes: str | None) -> None:
        super().__init__(column, boxes)
        if not 0 <= p <= 1:
            raise UsageError(f"p must be from 0 to 1, not {p}")
        self.p, self.vertical = float(p), vertical

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        images = batch[self.column]
        kind, flipped = VERTICAL_FLIP if self.vertical else FLIP, np.empty(len(images), bool)
        out, source = allocate(images.shape, images.dtype), _as_bytes(images)
        count, channels, height, line = source.shape
        runs = (count, channels, height * line) if self.vertical else (count, channels * height, line)
        item = line if self.vertical else images.itemsize
        flip_into(
            source.reshape(runs), batch.seeds, kind, self.p, item, flipped, _as_bytes(out).reshape(runs)
        )
        if self.boxes is None:
            return {self.column: out}
        sides = np.tile(images.shape[:-3:-1], (count, 1))
        turned = flipped[:, None] & (not self.vertical, self.vertical)
        bounds = np.hstack([0 * sides, sides])
        moved = move_boxes(
            self.boxes, arrow_column(batch, self.boxes), 1 - 2 * turned, turned * sides, bounds
        )
        return {self.column: out, self.boxes: moved}
