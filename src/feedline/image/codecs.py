"""Encoded bytes to pixels of four bytes: by libjpeg-turbo for ordinary JPEGs, and by Pillow for the rest."""

import io
import re
from importlib import import_module
from typing import Any

import numpy as np

from feedline.batch.arrays import Array
from feedline.extras import require
from feedline.settings import limits

_ORIENTATION_TAG = 0x0112
# Pillow's classes are used directly. `Image.open` has a size limit of its own, which is global.
_PLUGINS = {
    rb"\xff\xd8\xff": "Jpeg",
    rb"\x89PNG": "Png",
    rb"(?s)RIFF....WEBP": "WebP",
    rb"GIF8": "Gif",
    rb"BM": "Bmp",
    rb"II[*+]\0|MM\0[*+]": "Tiff",
    rb"P[1-6]\s": "Ppm",
    rb"(?s)....ftyp(avi[fs]|m[is]f1)": "Avif",
}


class Undecodable(Exception):
    """Its text is the reason."""


def check_size(width: int, height: int) -> None:
    if width * height > limits.image_pixels:
        raise Undecodable(
            f"the image claims {width:,} by {height:,} pixels, "
            f"more than fl.limits.image_pixels = {limits.image_pixels:,}"
        )


def jpeg_decoder() -> Any:
    return require("simplejpeg", "image").decode_jpeg


def check_jpeg_complaint(error: ValueError) -> None:
    """Refuse a JPEG that has lost pixels, which Pillow would fill with grey. It may try any other."""
    complaint = str(error)
    if re.search("Premature end|Corrupt JPEG data", complaint) and "extraneous bytes" not in complaint:
        raise Undecodable(f"the JPEG is cut off or damaged: {complaint}") from None


def decode_any(content: Array) -> tuple[Array, int]:
    """`[height, width, 4]` as stored, and its EXIF orientation. The fourth byte means nothing."""
    require("PIL.Image", "image", "pillow")
    data = content.tobytes()
    name = next((name for magic, name in _PLUGINS.items() if re.match(magic, data)), None)
    if name is None:
        found = f"it starts with {data[:16]!r}" if data else "it is empty"
        raise Undecodable(f"this is not a JPEG, PNG, WebP, AVIF, GIF, BMP, PPM or TIFF image: {found}")
    try:
        image = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(data))
        check_size(*image.size)
        image.load()
        return _four_bytes(image), _orientation(image)
    except Undecodable, MemoryError:
        raise
    except Exception as error:  # Pillow raises many kinds of error for damaged files.
        raise Undecodable(f"the {name.upper()} image cannot be decoded: {error}") from None


def _four_bytes(image: Any) -> Array:
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255.
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 4, axis=2)
    if image.mode in ("I", "F"):
        raise Undecodable("the image has 32-bit samples, which have no one meaning as bytes")
    if image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode in ("P", "PA", "LA") else "RGB")
    data = image.tobytes("raw", "RGBA" if image.mode == "RGBA" else "RGBX")
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, 4)


def _orientation(image: Any) -> int:
    if "exif" not in image.info:
        return 1
    try:
        value = image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Damaged metadata must not cost the picture.
        return 1
    return int(value) if value in range(1, 9) else 1
