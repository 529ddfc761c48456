import random

import pytest
from pictures import encoded, photo, with_orientation

import feedline as fl


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_are_decoded_or_rejected_and_spare_their_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(fl.limits, "image_pixels", 1_000_000)
    draw, contents = random.Random(0), []
    originals = [
        encoded(photo(45, 30), format, exif=with_orientation(6)) for format in ("jpeg", "jpeg", "png", "webp")
    ]
    for _ in range(1500):
        content = bytearray(draw.choice(originals))
        for _ in range(draw.randrange(1, 5)):
            at = draw.randrange(min(len(content), draw.choice([60, 220, 9999])))
            content[at : at + draw.choice([1, 1, 1, 0, 3])] = [draw.choice([0, 1, 255, draw.randrange(256)])]
        contents += [bytes(content[: draw.choice([len(content)] * 4 + [draw.randrange(300)])]), originals[0]]
    stored = fl.write({"image": contents, "n": range(len(contents))}, tmp_path / "in")
    dataset = fl.write(stored.map(fl.image.decode(size=(9, 20))), tmp_path / "out", on_error="skip")
    assert len(dataset) + len(dataset.rejects) == 3000 and 300 < len(dataset.rejects) < 1450
    rows = dataset[:]
    intact = rows["image"][rows["n"] % 2 == 1]
    assert len(intact) == 1500 and (intact == intact[0]).all()
