"""Small pictures of the values that are images."""

import base64
import io
import warnings
from importlib.util import find_spec

import numpy as np

from feedline.batch.arrays import Array
from feedline.settings import limits

SIDE = 96
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_SMALLEST = 8


def can_draw() -> bool:
    return find_spec("PIL") is not None


def as_picture(tensor: Array) -> Array | None:
    """A uint8 tensor as `[height, width]` or `[height, width, 3]`, if it has the shape of an image."""
    if tensor.ndim == 3 and tensor.shape[0] in (1, 3):
        tensor = tensor.transpose(1, 2, 0)
    if tensor.ndim == 3 and tensor.shape[2] == 1:
        tensor = tensor[..., 0]
    shaped = tensor.ndim == 2 or (tensor.ndim == 3 and tensor.shape[2] == 3)
    return tensor if tensor.dtype == np.uint8 and shaped and min(tensor.shape[:2]) >= _SMALLEST else None


def thumbnail(value: bytes | Array) -> tuple[str, str] | None:
    """A `data:` address and a caption, or None for what is no image. The picture is always encoded anew."""
    if not can_draw():
        return None
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image = (
                Image.open(io.BytesIO(value), formats=_FORMATS)
                if isinstance(value, bytes)
                else Image.fromarray(np.ascontiguousarray(value))
            )
            caption = f"{getattr(image, 'format', None) or ''} {image.width} × {image.height}".strip()
            if image.width * image.height > limits.image_pixels:
                return None
            image.draft("RGB", (4 * SIDE, 4 * SIDE))
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            small = ImageOps.exif_transpose(image).convert("RGB")
            small.thumbnail((2 * SIDE, 2 * SIDE))
    except Exception:  # Pillow raises many kinds of error for damaged files.
        return None
    kind, sink = "png" if max(small.size) <= SIDE else "jpeg", io.BytesIO()
    small.save(sink, kind, **({"quality": 85} if kind == "jpeg" else {}))
    return f"data:image/{kind};base64,{base64.b64encode(sink.getvalue()).decode()}", caption
