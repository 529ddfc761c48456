"""Which part of each picture goes where. Boxes are `[left, top, right, bottom]`, and sizes `[width, height]`."""

import math
from dataclasses import dataclass

import numpy as np

from feedline.batch.arrays import Array, Rows
from feedline.kernels import image_resize as job
from feedline.kernels.image_arrays import RESIZED_CROP, draw_into

CROPS = ("center", "random_resized", "letterbox", "stretch")
_TRIES = 10

# For each EXIF orientation: whether the stored axes are swapped, and which of the upright ones run backwards.
_SWAPPED = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1], bool)
_BACKWARDS = np.array([(0, 0), (0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (1, 0), (1, 1), (0, 1)], bool)


@dataclass(frozen=True)
class Framing:
    height: int
    width: int
    crop: str
    resize: int | None
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def frame(self, sizes: Rows, seeds: Rows) -> tuple[Array, Rows]:
        """For upright pictures of these sizes: the window to take, and the box that it fills in the output."""
        out = np.array([self.width, self.height])
        taken, filled, place = sizes * 1.0, out + 0 * sizes, np.array(0.5)
        if self.crop == "center":
            shrink = (sizes / out).min(axis=1, keepdims=True)
            if self.resize:
                shrink = np.minimum(shrink, sizes.min(axis=1, keepdims=True) / self.resize)
            taken = np.minimum(out * shrink, sizes)
        elif self.crop == "letterbox":
            filled = np.maximum(1, np.rint(sizes * (out / sizes).min(axis=1, keepdims=True))).astype(np.int64)
        elif self.crop == "random_resized":
            taken, place = self._draw(sizes, seeds)
        corner, margin = (sizes - taken) * place, (out - filled) // 2
        return np.hstack([corner, corner + taken]), np.hstack([margin, margin + filled])

    def _draw(self, sizes: Rows, seeds: Rows) -> tuple[Array, Array]:
        """The first of some random shapes that fits, or else the largest centred one with an allowed ratio."""
        draws, rows = np.empty((2 * _TRIES + 2, len(sizes))), np.arange(len(sizes))
        draw_into(seeds, RESIZED_CROP, draws)
        (least, most), (narrow, wide) = self.scale, map(math.log, self.ratio)
        area = sizes.prod(axis=1) * (least + (most - least) * draws[:_TRIES])
        ratio = np.exp(narrow + (wide - narrow) * draws[_TRIES:-2])
        shapes = np.sqrt(np.stack([area * ratio, area / ratio], axis=2))
        fits = (shapes <= sizes).all(axis=2)
        found = fits.any(axis=0)[:, None]
        largest = np.minimum(sizes, sizes[:, ::-1] * (self.ratio[1], 1 / self.ratio[0]))
        return np.where(found, shapes[fits.argmax(axis=0), rows], largest), np.where(found, draws[-2:].T, 0.5)


def upright_sizes(stored: Rows, orientations: Rows) -> Rows:
    return np.where(_SWAPPED[orientations, None], stored[:, ::-1], stored)


def resize_jobs(
    sizes: Rows, orientations: Rows, windows: Array, targets: Rows, line_bytes: int
) -> tuple[Rows, Array]:
    """Jobs for `resize` and their windows, along the stored axes, from upright sizes, windows and targets."""
    backwards, swapped = _BACKWARDS[orientations], _SWAPPED[orientations, None]
    windows = windows.reshape(-1, 2, 2)
    windows = np.where(backwards[:, None], sizes[:, None] - windows[:, ::-1], windows)
    first = np.where(backwards, targets[:, 2:] - 1, targets[:, :2])
    steps = (1 - 2 * backwards) * (1, line_bytes)
    pairs = np.stack([sizes, targets[:, 2:] - targets[:, :2], steps, windows[:, 0], windows[:, 1]])
    pairs = np.where(swapped, pairs[:, :, ::-1], pairs)
    jobs = np.zeros((len(sizes), job.JOB_WORDS), np.int64)
    for word, values in zip((job.WIDTH, job.COLUMNS, job.COLUMN_STEP), pairs):
        jobs[:, word : word + 2] = values
    jobs[:, job.TARGET] = first[:, 0] + first[:, 1] * line_bytes
    return jobs, np.hstack([pairs[3], pairs[4]])
