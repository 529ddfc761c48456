"""Images for tests."""

import io

import numpy as np
from PIL import Image

import feedline as fl
from feedline.source.memory import as_source


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng([width, height]).integers(0, 256, (height, width, 3), np.uint8)
    )


def photo(width, height):
    """Smooth, and different when turned in any way."""
    return noise(5, 4).resize((width, height), Image.BICUBIC)


def encoded(image, format, **options):
    sink = io.BytesIO()
    image.save(sink, format, **options)
    return sink.getvalue()


def with_orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def planes(image):
    return np.asarray(image).transpose(2, 0, 1)


def decoded(contents, **options):
    column = (
        as_source({"image": contents}).map(fl.image.decode(**options)).to_arrow()["image"].combine_chunks()
    )
    shape = len(column), 3, len(column[0][0]), -1
    return column.flatten().flatten().flatten().to_numpy().reshape(shape)
