"""`fl.image.normalize`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import allocate
from feedline.batch.batch import Batch
from feedline.batch.types import tensor_type, type_name
from feedline.errors import UnsupportedTypeError, UsageError
from feedline.image.arguments import image_form
from feedline.kernels.image_arrays import normalize_into
from feedline.source.transform import Transform


def normalize(column: str, mean: float | Sequence[float], std: float | Sequence[float]) -> Transform:
    """uint8 images to `(x / 255 - mean) / std` in float32, with one number for all channels or for each."""
    return Normalize(column, mean, std)


class Normalize(Transform):
    def __init__(self, column: str, mean: Any, std: Any) -> None:
        self.inputs = [column]
        self.mean, self.std = (np.array(each, np.float32).ravel() for each in (mean, std))
        if not (np.isfinite([*self.mean, *self.std]).all() and (self.std > 0).all()):
            raise UsageError(f"mean must be finite and std positive, but they are {mean} and {std}")
        if (self.mean > 1).any():
            raise UsageError(f"mean and std apply to x / 255, but mean is {mean}; divide both by 255")
        self.recipe = [column, self.mean.tolist(), self.std.tolist()]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        field = schema.field(self.inputs[0])
        form, found = image_form(field), f"column {field.name!r} is {type_name(field.type)}"
        if form.dtype != np.uint8:
            raise UnsupportedTypeError(f"{found}, but normalize takes uint8, from 0 to 255")
        channels = math.prod(form.shape[:-2])
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise UsageError(
                f"{found}, so mean and std need one number, or one for each of {channels} channels"
            )
        return [pa.field(field.name, tensor_type(pa.float32(), form.shape))]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        images = np.ascontiguousarray(batch[self.inputs[0]])
        out = allocate(images.shape, np.float32)
        planes = len(images), math.prod(images.shape[1:-2]), math.prod(images.shape[-2:])
        ones = np.ones(planes[1], np.float32)
        normalize_into(images.reshape(planes), self.mean * ones, self.std * ones, out.reshape(planes))
        return {self.inputs[0]: out}
