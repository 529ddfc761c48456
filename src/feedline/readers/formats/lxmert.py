"""Region features of LXMERT. A box is (x1, y1, x2, y2)."""

from typing import Any

from feedline.readers.base64 import Base64
from feedline.readers.delimited.source import read_layout
from feedline.source.base import Source
from feedline.source.files import InputFile


def read(
    files: list[InputFile], columns: Any = None, feature_size: int = 2048, encoding: str = "utf-8"
) -> Source:
    layout = {
        "img_id": "large_string",
        "img_h": "int64",
        "img_w": "int64",
        "objects_id": Base64("int64", ("num_boxes",)),
        "objects_conf": Base64("float32", ("num_boxes",)),
        "attrs_id": Base64("int64", ("num_boxes",)),
        "attrs_conf": Base64("float32", ("num_boxes",)),
        "num_boxes": "int64",
        "boxes": Base64("float32", ("num_boxes", 4)),
        "features": Base64("float32", ("num_boxes", feature_size)),
    }
    return read_layout(files, layout, columns, encoding)
