"""Normalising, crops, flips, and the boxes that move with them."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from pictures import encoded, with_orientation
from PIL import Image, ImageDraw

import feedline as fl

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


@pytest.fixture
def store(tmp_path):
    return lambda **columns: fl.write(columns, tmp_path / "store", mode="overwrite")


def epoch(loader, name="image"):
    batches = list(loader)
    order = np.argsort(np.concatenate([batch.rows for batch in batches]))
    return np.concatenate([batch[name] for batch in batches])[order]


def test_cifar10_test_image_0(shared, tmp_path):
    dataset = fl.write(fl.read(shared / "cifar/test_batch_000-069.bin", "cifar10"), tmp_path / "store")
    batch = dataset.map(fl.image.normalize("image", MEAN, STD))[:1]
    assert dataset[0]["image"][:, 0, 0].tolist() == [158, 112, 49]
    assert batch["image"][0, :, 0, 0] == pytest.approx([0.6338, -0.2156, -1.2654], abs=5e-5)
    assert batch["label"].tolist() == [3] and batch["label"].dtype.kind in "iu"


def test_normalize_equals_the_formula_to_the_last_bit(store):
    images = (np.arange(2 * 3 * 17 * 19) % 256).astype(np.uint8).reshape(2, 3, 17, 19)
    mean, std = (np.float32(each)[:, None, None] for each in (MEAN, STD))
    result = store(image=images).map(fl.image.normalize("image", MEAN, STD))[:]["image"]
    assert result.dtype == np.float32 and np.array_equal(
        result, (images.astype(np.float32) / 255 - mean) / std
    )
    grey = store(image=images[:, 0]).map(fl.image.normalize("image", 0, 1))[:]["image"]
    assert np.array_equal(grey, images[:, 0].astype(np.float32) / 255)


def test_normalize_rounds_as_a_division_does_for_any_mean_and_std(store):
    random = np.random.default_rng(0)
    mean, std = np.float32(random.uniform(-1, 1, 4000)), np.float32(10 ** random.uniform(-6, 3, 4000))
    std[:20] = np.nextafter(np.float32(2.0 ** np.arange(-10, 10)), 0)  # The hardest reciprocals.
    images = np.broadcast_to(np.arange(256, dtype=np.uint8).reshape(16, 16), (1, 4000, 16, 16)).copy()
    result = store(image=images).map(fl.image.normalize("image", mean, std))[:]["image"]
    assert np.array_equal(result, (np.float32(images) / 255 - mean[:, None, None]) / std[:, None, None])


SHAPES = [
    ("uint8", (3, 32, 32)),
    ("uint8", (7, 75)),
    ("float32", (2, 9, 21)),
    ("int16", (1, 6, 5)),
    ("int64", (4, 5)),
]


@pytest.mark.parametrize(("dtype", "shape"), SHAPES)
def test_crops_are_windows_of_the_padded_image_and_reach_every_place(store, dtype, shape):
    image = np.random.default_rng(0).integers(1, 256, shape).astype(dtype)
    height, width = shape[-2] - 1, shape[-1]
    view = store(image=np.stack([image] * 600)).map(fl.image.random_crop("image", (height, width), padding=2))
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(2, 2)] * 2)
    windows = {padded[..., y : y + height, x : x + width].tobytes() for y in range(6) for x in range(5)}
    counts = Counter(each.tobytes() for each in epoch(fl.Loader(view, 100)))
    assert counts.keys() == windows and max(counts.values()) < 40


@pytest.mark.parametrize(("dtype", "shape"), SHAPES)
@pytest.mark.parametrize("vertical", [False, True])
def test_flips(store, dtype, shape, vertical):
    images = np.random.default_rng(0).integers(0, 256, (400, *shape)).astype(dtype)
    result = epoch(fl.Loader(store(image=images).map(fl.image.random_flip("image", 0.25, vertical)), 64))
    same, mirrored = (
        (result == each).reshape(400, -1).all(axis=1) for each in (images, np.flip(images, -1 - vertical))
    )
    assert (same ^ mirrored).all() and 70 < mirrored.sum() < 130


def test_a_crop_may_lie_wholly_in_the_padding(store):
    view = store(image=np.ones((200, 5, 5), np.uint8)).map(fl.image.random_crop("image", 2, padding=9))
    assert set(epoch(fl.Loader(view, 50)).sum(axis=(1, 2)).tolist()) == {0, 1, 2, 4}


def test_augmentation_follows_seed_epoch_and_row_alone(store):
    contents = [encoded(Image.effect_mandelbrot((40, 30 + n), (-2, -1, 1, 1), 30), "jpeg") for n in range(48)]
    view = store(image=contents).map(fl.image.decode(size=16, crop="random_resized"))
    view = view.map(fl.image.random_crop("image", 16, padding=2)).map(fl.image.random_flip("image"))
    loader = fl.Loader(view, 48, seed=5)
    first, second = epoch(loader), epoch(loader)
    assert (first != second).any(axis=(1, 2, 3)).all()
    assert not np.array_equal(first, epoch(fl.Loader(view, 48, seed=6)))
    ranks = [
        batch
        for rank in range(3)
        for batch in fl.Loader(view, 5, shuffle=True, seed=5, rank=rank, world_size=3)
    ]
    assert np.array_equal(epoch(ranks), first)

    stopped, resumed = fl.Loader(view, 8, seed=5), fl.Loader(view, 4, seed=5)
    for step, _ in enumerate(stopped):
        if step == 2:
            resumed.load_state_dict(stopped.state_dict())
    assert np.array_equal(epoch(resumed), first[24:])


def test_an_image_and_its_mask_move_together_but_crops_and_flips_are_independent(store):
    images = np.tile(np.arange(3, dtype=np.uint8), (800, 1, 1))
    view = store(image=images, mask=images.astype(np.int64))
    for name in ("image", "mask"):
        view = view.map(fl.image.random_crop(name, (1, 2))).map(fl.image.random_flip(name))
    [batch] = fl.Loader(view, 800)
    counts = Counter(map(bytes, batch["image"][:, 0]))
    assert np.array_equal(batch["image"], batch["mask"]) and len(counts) == 4 and min(counts.values()) > 160
    assert batch["image"][:6, 0].tolist() == [
        [2, 1],
        [2, 1],
        [1, 0],
        [1, 0],
        [0, 1],
        [2, 1],
    ]  # Resumed runs rely on it.


@pytest.mark.parametrize("crop", ["center", "random_resized", "letterbox", "stretch"])
def test_boxes_stay_on_their_pixels(store, crop):
    image = Image.new("L", (320, 200))
    ImageDraw.Draw(image).rectangle((40, 30, 149, 119), 255)
    contents = [
        encoded(image, "png"),
        encoded(image.rotate(90, expand=True), "jpeg", exif=with_orientation(6)),
    ]
    view = store(image=contents * 40, boxes=[[[40, 30, 150, 120]]] * 80).map(
        fl.image.decode("image", 64, crop, "boxes")
    )
    view = view.map(fl.image.random_crop("image", (56, 60), 6, boxes="boxes"))
    for vertical in (False, True):
        view = view.map(fl.image.random_flip("image", vertical=vertical, boxes="boxes"))
    [batch] = fl.Loader(view, 80)
    assert batch["boxes"].shape == (80, 1, 4) and batch["boxes"].dtype == np.float32
    for pixels, [box] in zip(batch["image"], batch["boxes"]):
        y, x = np.nonzero(pixels[0] > 127)
        if min(box[2:] - box[:2]) > 2:
            assert box == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1)
        else:
            assert len(x) <= 3 * 60


def test_real_boxes_keep_their_number_and_their_labels(shared, tmp_path):
    def parse(row):
        boxes = ElementTree.fromstring(row["xml_content"]).iter("bndbox")
        return {"boxes": np.array([[int(side.text) for side in box] for box in boxes])}

    pairs = fl.pair(
        shared / "pairs/bccd/JPEGImages", shared / "pairs/bccd/Annotations", names=("image", "xml")
    )
    dataset = fl.write(pairs.map(parse, rows=True), tmp_path / "store")
    before, after = dataset[:], dataset.map(fl.image.decode("image_content", 320, "letterbox", "boxes"))[:]
    assert np.array_equal(before.lengths["boxes"], after.lengths["boxes"])
    real = before.mask("boxes")
    assert np.array_equal(after["boxes"][real], before["boxes"][real] / 2 + [0, 40, 0, 40])


def test_one_box_a_row_null_rows_and_bad_boxes(store):
    images, flip = np.zeros((3, 6, 10), np.uint8), fl.image.random_flip("image", 1, boxes="box")
    assert (
        store(image=images, box=np.array([[1, 2, 3, 4]] * 3)).map(flip)[:]["box"].tolist()
        == [[7, 2, 9, 4]] * 3
    )
    assert store(image=images, box=[[1, 2, 3, 4]] * 3).map(flip)[:]["box"].tolist() == [[7, 2, 9, 4]] * 3
    moved = store(image=images, box=[[], None, [[0, 0, 4, 9]]]).map(flip)
    assert moved.to_arrow()["box"].to_pylist() == [[], None, [[6, 0, 10, 6]]] and len(moved[:0]["box"]) == 0
    for bad, reason in (
        ([1, 2, 3], "four numbers"),
        ([1, None, 3, 4], "a null"),
        ([5, 2, 3, 4], "ends before"),
    ):
        with pytest.raises(fl.RecordError, match=f"row 2, column 'box': .*{reason}"):
            store(image=images, box=pa.array([[], [], [[1, 2, 3, 4], bad]])).map(flip)[:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.image.normalize("image", (0.5, 0.5), 1), "each of 3 channels"),
        (lambda: fl.image.normalize("image", 0.5, 0), "std positive"),
        (lambda: fl.image.normalize("image", 127.5, 60), "divide both by 255"),
        (lambda: fl.image.normalize("floats", 0.5, 1), "takes uint8"),
        (lambda: fl.image.normalize("bytes", 0.5, 1), "fl.image.decode"),
        (lambda: fl.image.random_flip("last"), "channels last"),
        (lambda: fl.image.random_flip("image", 2), "from 0 to 1"),
        (lambda: fl.image.random_crop("image", 11, padding=1), "does not fit"),
        (lambda: fl.image.random_crop("image", 4, padding=-1), "0 or more"),
    ],
)
def test_mistakes_are_named_at_once(store, make, message):
    images = np.zeros((1, 3, 8, 8), np.uint8)
    dataset = store(image=images, floats=images / 1, last=images.transpose(0, 2, 3, 1), bytes=[b""])
    with pytest.raises(fl.FeedlineError, match=message):
        dataset.map(make())


def test_the_example_learns(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "cifar10.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "4 shares of 240 images; 43 left over" in done.stdout
    assert float(done.stdout.split()[-1].rstrip("%")) > 80
