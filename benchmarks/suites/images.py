"""Decoding and augmentation."""

import io
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import numpy as np
from harness import Row, case, copy_speed, first_batch, rate

import feedline as fl

TITLE = "Images"
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
FILES, PILLOW = 8192, "PyTorch DataLoader with Pillow, 2 workers"
CAUSES = {
    "JPEG": "both decode with libjpeg-turbo, which reads the whole file whatever the scale or crop",
    "PNG": "both decode with Pillow, which takes most of the time",
}


def count(batch):
    return len(batch["label"])


class PerItem:
    def __init__(self, size, item):
        self.size, self.item = size, item

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"image": self.item(index), "label": index % 10}


def per_item_rate(size, item, batch_size, duration=0.4):
    from torch.utils.data import DataLoader

    loader = DataLoader(PerItem(size, item), batch_size, shuffle=True, num_workers=2, persistent_workers=True)
    return epoch_rate(loader, duration)


def epoch_rate(loader, duration=0.4):
    """One long run, cut into spells, so that neither start-up nor a stock of prefetched batches counts."""
    batches = (batch for _ in range(10**9) for batch in loader)
    return rate(lambda: batches, count, duration, repeat=2)


class Batched:
    """Augmentation in PyTorch, a batch at a time, of images that are in memory."""

    def __init__(self, pixels, batch_size, crop=False, flip=False, normalise=False):
        import torch

        self.images, self.labels = torch.from_numpy(pixels), torch.arange(len(pixels)) % 10
        self.batch_size, self.crop, self.flip, self.normalise = batch_size, crop, flip, normalise
        if crop:  # Every crop is a view of images that were padded beforehand, so one gather picks them.
            padded, side = torch.nn.functional.pad(self.images, (4, 4, 4, 4)), pixels.shape[-1]
            self.windows = padded.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 1, 4, 5)

    def __iter__(self):
        import torch

        mean, std = (255 * torch.tensor(each)[:, None, None] for each in (MEAN, STD))
        for rows in torch.randperm(len(self.labels)).split(self.batch_size):
            if self.crop:
                images = self.windows[rows, *torch.randint(9, (2, len(rows)))]
            else:
                images = self.images.index_select(0, rows)
            if self.flip:
                images[: len(rows) // 2] = images[: len(rows) // 2].flip(3)
            if self.normalise:
                images = images.float().sub_(mean).div_(std)
            yield {"image": images, "label": self.labels[rows]}


def stored_pixels(folder, size, side):
    pixels = np.random.default_rng(0).integers(256, size=(size, 3, side, side), dtype=np.uint8)
    return pixels, fl.write({"image": pixels, "label": np.arange(size) % 10}, folder / f"store{side}")


def augmentations(side):
    return {
        "crop": fl.image.random_crop("image", side, padding=4),
        "flip": fl.image.random_flip("image"),
        "normalise": fl.image.normalize("image", MEAN, STD),
    }


def beside_batched(workload, view, pixels, batch_size, duration, **steps):
    loader = fl.Loader(view, batch_size, shuffle=True, output="torch")
    own = epoch_rate(loader, duration)
    peer = {"batched PyTorch in memory": epoch_rate(Batched(pixels, batch_size, **steps), duration)}
    limit = "a memory copy within the cache", copy_speed() / view[0]["image"].nbytes
    cause = "each step writes a new batch after the gather, where PyTorch flips and scales in place"
    return Row(workload, "images/s", own, peer, 2, limit, cause=cause)


@case
def cifar(folder):
    import torch
    from torch.nn.functional import pad

    pixels, view = stored_pixels(folder, 50_000, 32)
    for transform in augmentations(32).values():
        view = view.map(transform)
    images = torch.from_numpy(pixels)
    mean, std = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))

    def item(index):
        x, y = random.randrange(9), random.randrange(9)
        image = pad(images[index], (4, 4, 4, 4))[:, y : y + 32, x : x + 32]
        return ((image.flip(2) if random.random() < 0.5 else image) / 255 - mean) / std

    workload, steps = "CIFAR-10 cropped, flipped and normalised, batches of 128", augmentations(32)
    batched = beside_batched(
        f"{workload}, beside batched operations", view, pixels, 128, 0.4, **dict.fromkeys(steps, True)
    )
    peer = {"PyTorch DataLoader, 2 workers": per_item_rate(len(pixels), item, 128)}
    yield Row(f"{workload}, beside a per-item pipeline", "images/s", batched.feedline, peer, target=10)
    yield batched


@case
def each_transform(folder):
    for size, side, batch_size in (50_000, 32, 128), (1_000, 224, 32):
        pixels, stored = stored_pixels(folder, size, side)
        for name, transform in augmentations(side).items():
            workload = f"Only the {name} step, images of {side} by {side}, batches of {batch_size}"
            yield beside_batched(workload, stored.map(transform), pixels, batch_size, 0.15, **{name: True})


def photographs(width, height, format, quality=75, count=8):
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


def shrink_factor(box, size):
    """How much the JPEG codec may shrink an image, and still leave `size` pixels in the box."""
    spare = min(box[2] - box[0], box[3] - box[1]) / size
    return max(factor for factor in (1, 2, 4, 8) if factor <= max(1, spare))


def codec_limit(contents, sides, factors):
    import simplejpeg
    from PIL import Image

    def decode(content, factor):
        if content.startswith(b"\x89PNG"):
            return Image.open(io.BytesIO(content)).load()
        width, height = (-(-side // factor) for side in sides)
        return simplejpeg.decode_jpeg(content, min_height=height, min_width=width)

    def one_thread(until):
        for done, (content, factor) in enumerate(zip(cycle(contents), cycle(factors)), 1):
            decode(content, factor)
            if time.perf_counter() > until:
                return done

    with ThreadPoolExecutor(2) as pool:
        spells = rate(lambda: [sum(pool.map(one_thread, [time.perf_counter() + 0.2] * 2))], int, 0.2, 2)
    return "the codec alone, 2 threads", spells


def repeated(folder, contents):
    dataset = fl.write({"image": contents, "label": range(len(contents))}, folder / "store", mode="overwrite")
    return dataset.take(np.arange(FILES) % len(contents))


def decoding(folder, contents, crop, size=224, duration=0.5):
    import torch
    from PIL import Image

    first, draw_box = Image.open(io.BytesIO(contents[0])), centre_box if crop == "center" else random_box
    view = repeated(folder, contents).map(fl.image.decode("image", size, crop))

    def item(index):
        image = Image.open(io.BytesIO(contents[index % len(contents)]))
        box = draw_box(*image.size)
        if image.format == "JPEG" and (factor := shrink_factor(box, size)) > 1:
            image.draft("RGB", (image.width // factor, image.height // factor))
            box = [edge / factor for edge in box]
        image = image.resize((size, size), Image.BILINEAR, box)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    factors = [shrink_factor(draw_box(*first.size), size) for _ in range(101)]
    files = f"{first.format}s of {first.width} by {first.height} ({len(contents[0]) / 1000:.0f} kB)"
    return Row(
        f"{files} to [3, {size}, {size}], {crop} crop",
        "images/s",
        epoch_rate(fl.Loader(view, 32, shuffle=True, output="torch"), duration),
        {PILLOW: per_item_rate(FILES, item, 32, duration)},
        target=2,
        limit=codec_limit(contents, first.size, factors),
        note="both let the codec shrink the image" if first.format == "JPEG" and max(factors) > 1 else "",
        cause=CAUSES[first.format],
    )


@case
def photos(folder):
    for width, height, quality in (640, 480, 75), (500, 375, 90):
        contents = list(photographs(width, height, "JPEG", quality))
        for crop in ("center", "random_resized"):
            yield decoding(folder, contents, crop)


@case
def large_photos(folder):
    contents = list(photographs(1600, 1200, "JPEG", count=3))
    for crop in ("center", "random_resized"):
        yield decoding(folder, contents, crop, duration=0.8)


@case
def other_images(folder):
    yield decoding(folder, list(photographs(32, 32, "JPEG")), "center", size=32, duration=0.2)
    small = decoding(folder, list(photographs(32, 32, "PNG")), "center", size=32, duration=0.2)
    yield replace(small, cause="both decode with Pillow, which opens each file in Python, under the GIL")
    yield decoding(folder, list(photographs(500, 375, "PNG")), "center")


@case
def checking(folder):
    from PIL import Image

    contents = list(photographs(500, 375, "JPEG", 90))

    def item(index):
        image = Image.open(io.BytesIO(contents[index % len(contents)]))
        image.draft("RGB", (1, 1))
        image.load()
        return 0

    own = epoch_rate(fl.Loader(repeated(folder, contents).map(fl.image.check("image")), 32), 0.3)
    peer, limit = {PILLOW: per_item_rate(FILES, item, 32, 0.3)}, codec_limit(contents, (500, 375), [8])
    return Row("Checking JPEGs of 500 by 375", "images/s", own, peer, 2, limit, cause=CAUSES["JPEG"])


@case
def first_run(folder):
    fl.write({"image": list(photographs(320, 240, "JPEG"))}, folder / "store")
    steps = "decode('image', 224, 'random_resized')", "random_flip('image')", "normalize('image', 0.5, 0.5)"
    view = "fl.open(sys.argv[1])" + "".join(f".map(fl.image.{step})" for step in steps)
    cause = "Numba compiles the kernels that read, resize, flip and normalise"
    return first_batch("stored JPEGs, with augmentation,", view, folder / "store", cause=cause)
