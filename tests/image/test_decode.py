"""`fl.image.decode` beside Pillow."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pytest
from pictures import decoded, encoded, noise, photo, planes, with_orientation
from PIL import Image, ImageOps

import feedline as fl


def gap(images, expected):
    assert images.dtype == np.uint8 and images.shape == np.shape(expected)
    return np.abs(images.astype(int) - expected)


def fitted(content, size):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    return planes(ImageOps.fit(image, size[::-1], Image.BILINEAR))


@pytest.mark.parametrize("size", [(1, 1), (5, 90), (33, 17), (64, 64), (150, 211)])
def test_resizing_is_within_one_level_of_pillows(size):
    images = [noise(*shape) for shape in [(1, 1), (2, 300), (300, 3), (64, 64), (97, 131), (400, 260)]]
    contents = [encoded(image, "png") for image in images]
    stretched = [planes(image.resize(size[::-1], Image.BILINEAR)) for image in images]
    assert gap(decoded(contents, size=size, crop="stretch"), stretched).max() <= 1
    assert gap(decoded(contents, size=size), [fitted(each, size) for each in contents]).max() <= 1


@pytest.mark.parametrize("size", [480, 224, 100, 40])
def test_real_photographs_are_close_at_every_reduced_scale(shared, size):
    contents = [path.read_bytes() for path in sorted((shared / "pairs/bccd/JPEGImages").iterdir())[:8]]
    assert gap(decoded(contents, size=size), [fitted(each, (size, size)) for each in contents]).mean() < 0.6


def test_images_of_the_right_size_keep_every_pixel(shared):
    source = fl.read(shared / "cifar/jpeg/test", "images")
    rows = source.map(fl.image.decode("image", size=32)).to_arrow()
    expected = [planes(Image.open(io.BytesIO(each))) for each in source.to_arrow()["image"].to_pylist()]
    assert gap(np.array(rows["image"].to_pylist(), np.uint8), expected).max() == 0
    assert rows.schema.field("label").type == pa.int64()


def test_fine_stripes_become_grey_and_not_a_pattern():
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (700, 350)))
    images = decoded([encoded(stripes, "png"), encoded(stripes, "jpeg")], size=100)
    assert np.abs(images - 127.5).max() < 12


KINDS = [
    *[("jpeg", mode, {}) for mode in ("RGB", "L", "CMYK")],
    *[
        ("jpeg", "RGB", each)
        for each in ({"progressive": True}, {"subsampling": 0}, {"subsampling": 1}, {"keep_rgb": True})
    ],
    *[("png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
    ("png", "P", {"transparency": 3}),
    *[("webp", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)],
    *[(format, "RGB", {}) for format in ("gif", "bmp", "tiff", "ppm", "avif")],
]


def test_every_format_and_mode_in_one_batch():
    contents = [encoded(photo(70, 50).convert(mode), format, **options) for format, mode, options in KINDS]
    gaps = gap(decoded(contents, size=40), [fitted(each, (40, 40)) for each in contents]).max(axis=(1, 2, 3))
    assert [kind for kind, worst in zip(KINDS, gaps) if worst > 1] == []


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    levels = np.arange(0, 65536, 257, np.uint16).reshape(16, 16)
    assert (decoded([encoded(Image.fromarray(levels), "png")], size=16) == levels // 257).all()


def test_a_png_may_have_its_exif_after_the_pixels():
    image = noise(30, 30)
    content = encoded(image, "png", exif=with_orientation(3))
    exif, pixels, end = (content.index(name) - 4 for name in (b"eXIf", b"IDAT", b"IEND"))
    moved = content[:exif] + content[pixels:end] + content[exif:pixels] + content[end:]
    assert (decoded([moved], size=30) == planes(image.rotate(180))).all()


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "avif"])
def test_exif_orientation_makes_the_image_upright(format):
    contents = [encoded(photo(90, 60), format, exif=with_orientation(turn)) for turn in range(1, 9)]
    images = decoded(contents, size=(48, 40))
    assert gap(images, [fitted(each, (48, 40)) for each in contents]).max() <= 1
    assert len({image.tobytes() for image in images}) == 8
    upright = [encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(each))), "png") for each in contents]
    assert (
        gap(decoded(contents, size=64, crop="letterbox"), decoded(upright, size=64, crop="letterbox")).max()
        <= 1
    )


def test_letterbox_keeps_the_shape_and_resize_gives_the_usual_evaluation_crop():
    image = noise(128, 64)
    [boxed] = decoded([encoded(image, "png")], size=32, crop="letterbox", fill=114)
    assert (boxed[:, :8] == 114).all() and (boxed[:, 24:] == 114).all()
    assert gap(boxed[:, 8:24], planes(image.resize((32, 16), Image.BILINEAR))).max() <= 1
    [middle] = decoded([encoded(image, "png")], size=28, resize=32)
    assert gap(middle, planes(image.resize((64, 32), Image.BILINEAR))[:, 2:30, 18:46]).max() <= 1


def test_random_windows_keep_to_scale_and_ratio(tmp_path):
    x, y = np.meshgrid(np.arange(240), np.arange(200))
    ramps = encoded(Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)), "png")
    dataset = fl.write({"image": [ramps] * 300}, tmp_path / "store")
    view = dataset.map(fl.image.decode(size=64, crop="random_resized", scale=(0.25, 0.5), ratio=(0.8, 1.25)))
    [images] = [batch["image"].astype(float) for batch in fl.Loader(view, 300)]
    widths, heights = (
        (images[:, 0, 0, -1] - images[:, 0, 0, 0]) * 64 / 63,
        (images[:, 1, -1, 0] - images[:, 1, 0, 0]) * 64 / 63,
    )
    shares, ratios = widths * heights / (240 * 200), widths / heights
    assert 0.24 < shares.min() < 0.27 and 0.48 < shares.max() < 0.51
    assert 0.78 < ratios.min() < 0.83 and 1.2 < ratios.max() < 1.28
    assert images[:, 0, 0, 0].min() < 5 and images[:, 0, 0, -1].max() > 234


def test_hugging_face_images_and_empty_batches(tmp_path):
    content = encoded(photo(20, 20), "png")
    view = fl.write({"image": [{"bytes": content, "path": None}]}, tmp_path / "store").map(
        fl.image.decode(size=20)
    )
    assert (pickle.loads(pickle.dumps(view))[0]["image"] == planes(photo(20, 20))).all()
    assert view[:0]["image"].shape == (0, 3, 20, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "positive"),
        ({"size": (3, 4, 5)}, "height, width"),
        ({"size": 100_000}, "image_pixels"),
        ({"crop": "centre"}, "'center'"),
        ({"scale": (0.5, 1)}, "goes with crop='random_resized'"),
        ({"crop": "random_resized", "scale": (0.5, 2)}, "up to 1"),
        ({"resize": 200}, "would not fit"),
        ({"crop": "letterbox", "fill": 256}, "0 to 255"),
        ({"column": "path"}, "not the bytes of image files"),
        ({"boxes": "path"}, "not boxes"),
    ],
)
def test_mistakes_are_named_at_once(tmp_path, options, message):
    dataset = fl.write({"image": [b""], "path": ["a.jpg"]}, tmp_path / "store")
    with pytest.raises(fl.FeedlineError, match=message):
        dataset.map(fl.image.decode(**options))
