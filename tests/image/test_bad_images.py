"""Images that cannot be decoded are named, and can be skipped."""

import struct
import zlib

import numpy as np
import pytest
from pictures import decoded, encoded, noise, photo, with_orientation

import feedline as fl

JPEG, PNG, WEBP = (encoded(noise(64, 48), format) for format in ("jpeg", "png", "webp"))


@pytest.fixture
def folder(tmp_path):
    """200 images: number 57 is cut off, and number 130 has damaged metadata."""
    for number in range(200):
        content = encoded(photo(40 + number % 7, 40), "jpeg", exif=with_orientation(1))
        if number == 57:
            content = content[:-60]
        if number == 130:
            start = content.index(b"Exif\0\0") + 10
            content = content[:start] + b"\xff" * 12 + content[start + 12 :]
        path = tmp_path / "images" / "ab"[number // 100] / f"{number:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "images"


def test_a_broken_image_is_an_error_and_not_the_end_of_an_epoch(folder, tmp_path):
    view = fl.write(fl.read(folder), tmp_path / "store").map(fl.image.decode(size=16))
    with pytest.raises(fl.RecordError, match=r"a/057.jpg, row 57, column 'image': .*cut off"):
        for rank in range(2):
            list(fl.Loader(view, 8, shuffle=True, rank=rank, world_size=2))


@pytest.mark.parametrize("transform", [fl.image.check(), fl.image.decode(size=16)])
def test_skipped_at_conversion_all_good_images_arrive_and_ranks_stay_in_step(folder, tmp_path, transform):
    source = fl.read(folder).map(transform)
    with pytest.raises(fl.RecordError, match="057.jpg"):
        fl.write(source, tmp_path / "store")
    dataset = fl.write(source, tmp_path / "store", on_error="skip")
    assert [(each["file"][-9:], each["column"]) for each in dataset.rejects] == [("a/057.jpg", "image")]
    if isinstance(dataset[0]["image"], bytes):
        assert dataset[0]["image"] == (folder / "a/000.jpg").read_bytes()
        dataset = dataset.map(fl.image.decode(size=16))
    ranks = [list(fl.Loader(dataset, 8, shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
    numbers = sorted(int(name[2:5]) for batches in ranks for batch in batches for name in batch["filename"])
    assert len(ranks[0]) == len(ranks[1]) and numbers == [n for n in range(200) if n != 57]


def claiming(content, side):
    if content is JPEG:
        at = JPEG.index(b"\xff\xc0") + 5
        return JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


BAD = {
    "null": (None, "is null"),
    "empty": (b"", "it is empty"),
    "web page": (b"<!DOCTYPE html><title>404", "starts with b'<!DOCTYPE"),
    "cut JPEG": (JPEG[: len(JPEG) // 2], "cut off"),
    "cut JPEG with an end": (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "cut off or damaged"),
    "cut CMYK JPEG": (encoded(noise(64, 48).convert("CMYK"), "jpeg")[:-900], "JPEG"),
    "JPEG header alone": (JPEG[:30], "JPEG image cannot be decoded"),
    "cut PNG": (PNG[:-3000], "PNG image cannot be decoded"),
    "cut WebP": (WEBP[:-200], "WEBP image cannot be decoded"),
    "huge JPEG": (claiming(JPEG, 65_000), "claims 65,000 by 65,000 pixels.*fl.limits.image_pixels"),
    "damaged PNG": (PNG[:3000] + bytes(8) + PNG[3008:], "PNG image cannot be decoded"),
    "huge PNG": (claiming(PNG, 2_000_000), "claims 2,000,000 by 2,000,000 pixels"),
    "float TIFF": (encoded(noise(8, 8).convert("F"), "tiff"), "32-bit"),
}


@pytest.mark.parametrize("name", BAD)
def test_each_fault_has_its_reason(name):
    content, reason = BAD[name]
    with pytest.raises(fl.RecordError, match=f"row 1, column 'image': .*{reason}"):
        decoded([JPEG, content, PNG], size=8)


def test_the_limit_can_be_changed(monkeypatch):
    monkeypatch.setattr(fl.limits, "image_pixels", 64 * 48 - 1)
    for content in (JPEG, PNG, WEBP):
        with pytest.raises(fl.RecordError, match="claims 64 by 48"):
            decoded([content], size=8)


def test_stray_bytes_that_cost_no_pixel_are_accepted():
    at = JPEG.index(b"\xff\xda")
    images = decoded([JPEG, JPEG + b"trailer", JPEG[:at] + b"\0\0\0" + JPEG[at:]], size=48)
    assert np.array_equal(images[0], images[1]) and np.array_equal(images[0], images[2])
