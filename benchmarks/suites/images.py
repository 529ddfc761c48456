"""Decoding, and the usual augmentation of CIFAR-10."""

import io
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import Row, case, rate

import feedline as fl

TITLE = "Images"
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


def count(batch):
    return len(batch["label"])


class PerItem:
    def __init__(self, size, item):
        self.size, self.item = size, item

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"image": self.item(index), "label": index % 10}


def per_item_rate(size, item, batch_size):
    from torch.utils.data import DataLoader

    loader = DataLoader(PerItem(size, item), batch_size, shuffle=True, num_workers=2, persistent_workers=True)
    return epoch_rate(loader)


def epoch_rate(loader):
    """One long run, cut into spells, so that neither start-up nor a stock of prefetched batches counts."""
    batches = (batch for _ in range(10**9) for batch in loader)
    return rate(lambda: batches, count, duration=0.6)


@case
def cifar(folder):
    import torch
    from torch.nn.functional import pad

    size, batch_size = 50_000, 128
    pixels = np.random.default_rng(0).integers(256, size=(size, 3, 32, 32), dtype=np.uint8)
    view = fl.write({"image": pixels, "label": np.arange(size) % 10}, folder / "store")
    view = view.map(fl.image.random_crop("image", 32, padding=4)).map(fl.image.random_flip("image"))
    loader = fl.Loader(
        view.map(fl.image.normalize("image", MEAN, STD)), batch_size, shuffle=True, output="torch"
    )
    images, labels = torch.from_numpy(pixels), torch.arange(size) % 10
    mean, std = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))

    def item(index):
        x, y = random.randrange(9), random.randrange(9)
        image = pad(images[index], (4, 4, 4, 4))[:, y : y + 32, x : x + 32]
        return ((image.flip(2) if random.random() < 0.5 else image) / 255 - mean) / std

    class Batched:
        """Every crop is a view of images that were padded beforehand, so one gather picks them."""

        windows = pad(images, (4, 4, 4, 4)).unfold(2, 32, 1).unfold(3, 32, 1).permute(0, 2, 3, 1, 4, 5)

        def __iter__(self):
            for rows in torch.randperm(size).split(batch_size):
                crops, half = self.windows[rows, *torch.randint(9, (2, len(rows)))], len(rows) // 2
                crops[:half] = crops[:half].flip(3)
                yield {"image": crops.float().sub_(255 * mean).div_(255 * std), "label": labels[rows]}

    own, workload = epoch_rate(loader), "CIFAR-10 cropped, flipped and normalised, batches of 128"
    peer = {"PyTorch DataLoader, 2 workers": per_item_rate(size, item, batch_size)}
    yield Row(f"{workload}, beside a per-item pipeline", "images/s", own, peer, target=10)
    peer = {"batched PyTorch in memory": epoch_rate(Batched())}
    yield Row(f"{workload}, beside batched operations", "images/s", own, peer, target=2)


def photographs(width, height, format, quality, count=16):
    """Noise with a falling spectrum. It has more fine detail than most scenes, so its JPEGs are large."""
    from PIL import Image

    generator = np.random.default_rng(0)
    spectrum = (np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 2 / width) ** -1.2
    for _ in range(count):
        fields = np.fft.irfft2(
            np.fft.rfft2(generator.normal(size=(3, height, width))) * spectrum, (height, width)
        )
        colours = (fields[0] + 0.25 * fields).transpose(1, 2, 0)
        sink = io.BytesIO()
        Image.fromarray((128 + 45 * colours / colours.std()).clip(0, 255).astype(np.uint8)).save(
            sink, format, quality=quality
        )
        yield sink.getvalue()


def random_box(width, height):
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), math.exp(random.uniform(-0.288, 0.288))
        w, h = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if w <= width and h <= height:
            x, y = random.uniform(0, width - w), random.uniform(0, height - h)
            return x, y, x + w, y + h
    return centre_box(width, height)


def centre_box(width, height):
    side = min(width, height)
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2


def decoding(folder, width, height, crop, format="JPEG", size=224, quality=75, note=""):
    import simplejpeg
    import torch
    from PIL import Image

    contents = list(photographs(width, height, format, quality))
    rows = 8192
    dataset = fl.write({"image": contents, "label": range(len(contents))}, folder / "store", mode="overwrite")
    view = dataset.take(np.arange(rows) % len(contents)).map(fl.image.decode("image", size, crop))

    def item(index):
        image = Image.open(io.BytesIO(contents[index % len(contents)]))
        box = (centre_box if crop == "center" else random_box)(*image.size)
        image = image.resize((size, size), Image.BILINEAR, box)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    def bare(content):
        return simplejpeg.decode_jpeg(content, "RGBX", min_height=size, min_width=size, min_factor=2).size

    limit = None
    if format == "JPEG" and crop == "center" and width > 100:
        with ThreadPoolExecutor(2) as pool:
            limit = "the codec alone, 2 threads", rate(lambda: [list(pool.map(bare, contents * 4))])
    return Row(
        f"{format}s of {width} by {height} ({len(contents[0]) / 1000:.0f} kB) to [3, {size}, {size}], {crop} crop",
        "images/s",
        epoch_rate(fl.Loader(view, 32, shuffle=True, output="torch")),
        {"PyTorch DataLoader with Pillow, 2 workers": per_item_rate(rows, item, 32)},
        target=2 if format == "JPEG" else None,
        limit=limit,
        note=note,
    )


@case
def photos(folder):
    note = "Huffman decoding of the whole file takes most of the time, whatever the scale or crop"
    for width, height, quality in ((640, 480, 75), (1600, 1200, 75), (500, 375, 90)):
        for crop in ("center", "random_resized"):
            yield decoding(folder, width, height, crop, quality=quality, note=note)


@case
def other_images(folder):
    yield decoding(folder, 32, 32, "center", size=32)
    yield decoding(folder, 500, 375, "center", "PNG", note="both decode with Pillow")
