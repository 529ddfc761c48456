"""Region features of bottom-up attention. A box is (x1, y1, x2, y2)."""

from typing import Any

from feedline.readers.base64 import Base64
from feedline.readers.delimited.source import read_layout
from feedline.source.base import Source
from feedline.source.files import InputFile


def read(
    files: list[InputFile], columns: Any = None, feature_size: int = 2048, encoding: str = "utf-8"
) -> Source:
    layout = {
        "image_id": "int64",
        "image_w": "int64",
        "image_h": "int64",
        "num_boxes": "int64",
        "boxes": Base64("float32", ("num_boxes", 4)),
        "features": Base64("float32", ("num_boxes", feature_size)),
    }
    return read_layout(files, layout, columns, encoding)
