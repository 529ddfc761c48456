"""`fl.image.decode` and `fl.image.check`."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.batch import Batch
from feedline.batch.types import plain_type, tensor_type, type_name
from feedline.errors import BadRows, UnsupportedTypeError, UsageError
from feedline.image.arguments import Size, height_and_width
from feedline.image.boxes import box_field, move_boxes
from feedline.image.codecs import jpeg_decoder
from feedline.image.framing import CROPS, Framing
from feedline.image.pictures import Pictures
from feedline.source.transform import Transform, arrow_column

_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


def decode(
    column: str = "image",
    size: Size = 224,
    crop: str = "center",
    boxes: str | None = None,
    *,
    resize: int | None = None,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    fill: int | None = None,
) -> Transform:
    """Encoded images to upright RGB, as uint8 `[3, height, width]`. `boxes` names a column that moves along.

    - `"center"` takes the largest centred window or, given `resize`, the middle of the image as it would be
      with a shorter side of that length.
    - `"random_resized"` takes a random one, with a share of the area in `scale` (by default 0.08 to 1), and a
      width over height in `ratio` (3/4 to 4/3).
    - `"letterbox"` keeps the whole image and its shape, on a ground of `fill` (0).
    - `"stretch"` keeps the whole image and changes its shape.
    """
    if crop not in CROPS:
        raise UsageError(f"crop must be one of {', '.join(map(repr, CROPS))}, not {crop!r}")
    owners = {"resize": "center", "scale": "random_resized", "ratio": "random_resized", "fill": "letterbox"}
    for (option, owner), value in zip(owners.items(), (resize, scale, ratio, fill)):
        if value is not None and crop != owner:
            raise UsageError(f"{option}= goes with crop={owner!r}, not with {crop!r}")
    height, width = height_and_width(size)
    scale, ratio = scale or _SCALE, ratio or _RATIO
    if not (0 < scale[0] <= scale[1] <= 1 and 0 < ratio[0] <= ratio[1] < np.inf):
        raise UsageError(
            f"scale and ratio must be positive (least, most), with scale up to 1: {scale}, {ratio}"
        )
    if resize is not None and not resize >= max(height, width):
        raise UsageError(f"resize={resize} is less than size={size}, so the crop would not fit")
    if fill is not None and fill not in range(256):
        raise UsageError(f"fill must be a whole number from 0 to 255, not {fill!r}")
    return Decode(column, Framing(height, width, crop, resize, scale, ratio), boxes, fill or 0)


def check(column: str = "image") -> Transform:
    """Leave images encoded, but refuse each that `decode` would, so that a conversion can skip it."""
    return Check(column)


class Decode(Transform):
    def __init__(self, column: str, framing: Framing, boxes: str | None, fill: int) -> None:
        jpeg_decoder()  # A missing package is named now, and not in the middle of a job.
        self.column, self.framing, self.boxes, self.fill = column, framing, boxes, fill
        self.inputs = [column] if boxes is None else [column, boxes]
        self.recipe = (
            None if framing.crop == "random_resized" else [self.inputs, repr(astuple(framing)), fill]
        )

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        kind = plain_type(schema.field(self.column).type)
        held = kind.field("bytes").type if pa.types.is_struct(kind) and "bytes" in kind.names else kind
        if not pa.types.is_large_binary(held):
            hint = "; to read the files that it names, use fl.read(folder, 'images')" * (
                kind == pa.large_string()
            )
            raise UnsupportedTypeError(
                f"column {self.column!r} is {type_name(kind)}, not the bytes of image files{hint}"
            )
        images = pa.field(self.column, tensor_type(pa.uint8(), (3, self.framing.height, self.framing.width)))
        return [images, *(box_field(schema.field(name)) for name in self.inputs[1:])]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        column = arrow_column(batch, self.column)
        if pa.types.is_struct(column.type):  # As Hugging Face holds an image.
            column = column.flatten()[column.type.get_field_index("bytes")]
        seeds = batch.seeds if self.recipe is None else np.zeros(len(column), np.int64)
        pictures = Pictures(column, self.framing, seeds, self.fill)
        pictures.decode()
        if pictures.reasons:
            raise BadRows(pictures.reasons, self.column)
        if self.boxes is None:
            return {self.column: pictures.out}
        windows, targets = pictures.windows, pictures.targets
        scale = (targets[:, 2:] - targets[:, :2]) / (windows[:, 2:] - windows[:, :2])
        shift = targets[:, :2] - windows[:, :2] * scale
        moved = move_boxes(self.boxes, arrow_column(batch, self.boxes), scale, shift, targets)
        return {self.column: pictures.out, self.boxes: moved}


class Check(Decode):
    """The codec reads all of the data even for an output of one pixel."""

    def __init__(self, column: str) -> None:
        super().__init__(column, Framing(1, 1, "stretch", None, _SCALE, _RATIO), None, 0)

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        super().fields(schema)
        return [schema.field(self.column)]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        super().__call__(batch)
        return {self.column: arrow_column(batch, self.column)}
