"""A column of encoded images, decoded and resized a group at a time."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, offsets_of, to_numpy
from feedline.image.codecs import Undecodable, check_jpeg_complaint, check_size, decode_any, jpeg_decoder
from feedline.image.framing import Framing, resize_jobs, upright_sizes
from feedline.kernels.image_headers import CHANNELS, HEADER_WORDS, HEIGHT, ORIENTATION, read_jpeg_headers
from feedline.kernels.image_resize import COLUMNS, OVERREAD, PIXELS, TARGET, WIDTH, resize, workspace
from feedline.settings import limits

_GROUP_BYTES = 1 << 20
"""Decoded pixels wait for the resizing kernel up to about this size, which a core's cache holds."""


class Pictures:
    """One fetch. After `decode`, `out` has the images, and `reasons` says why any row has none."""

    def __init__(self, column: pa.Array, framing: Framing, seeds: Rows, fill: int) -> None:
        count = len(column)
        self.framing, self.seeds = framing, seeds
        self.data, self.offsets = np.frombuffer(column.buffers()[2] or b"", np.uint8), offsets_of(column)
        self.data.flags.writeable = self.offsets.flags.writeable = False  # Numba compiles for each kind.
        self.out = allocate((count, 3, framing.height, framing.width), np.uint8)
        if framing.crop == "letterbox":
            self.out.fill(fill)
        self.windows, self.targets = np.empty((count, 4)), np.empty((count, 4), np.int64)
        """For each row, the part of the upright picture that was taken, and the part of `out` that it fills."""
        nulls = np.flatnonzero(to_numpy(column.is_null())[0]).tolist() if column.null_count else []
        self.reasons: dict[int, str] = dict.fromkeys(nulls, "the image is null")

    def decode(self) -> None:
        headers = np.zeros((len(self.out), HEADER_WORDS), np.int64)
        read_jpeg_headers(self.data, self.offsets, headers)
        pixels, channels = headers[:, : HEIGHT + 1].prod(axis=1), headers[:, CHANNELS]
        ordinary = (pixels > 0) & (pixels <= limits.image_pixels) & ((channels == 1) | (channels == 3))
        others = np.flatnonzero(~ordinary).tolist()
        if len(rows := np.flatnonzero(ordinary)):
            others += self._decode_jpegs(rows, headers[rows])
        waiting: list[tuple[int, Array, int]] = []
        held = 0
        for row in others:
            if row in self.reasons:
                continue
            try:
                check_size(*headers[row, : HEIGHT + 1].tolist())
                waiting.append((row, *decode_any(self.data[self.offsets[row] : self.offsets[row + 1]])))
            except Undecodable as error:
                self.reasons[row] = str(error)
                continue
            held += waiting[-1][1].nbytes
            if held > _GROUP_BYTES:
                self._resize_decoded(waiting)
                waiting, held = [], 0
        if waiting:
            self._resize_decoded(waiting)

    def _plan(self, rows: Rows, stored: Rows, orientations: Rows) -> tuple[Rows, Array]:
        sizes = upright_sizes(stored, orientations)
        self.windows[rows], self.targets[rows] = windows, targets = self.framing.frame(
            sizes, self.seeds[rows]
        )
        jobs, windows = resize_jobs(sizes, orientations, windows, targets, self.framing.width)
        jobs[:, TARGET] += rows * self.out.strides[0]
        return jobs, windows

    def _decode_jpegs(self, rows: Rows, headers: Rows) -> list[int]:
        """Returns the rows that Pillow should try."""
        decode_jpeg, retry = jpeg_decoder(), []
        jobs, windows = self._plan(rows, headers[:, : HEIGHT + 1], headers[:, ORIENTATION])
        # The codec can shrink by 2, 4 or 8 for less than the cost of decoding in full.
        spare = ((windows[:, 2:] - windows[:, :2]) / jobs[:, COLUMNS : COLUMNS + 2]).min(
            axis=1, keepdims=True
        )
        factors = 1 << np.searchsorted([2, 4, 8], spare, "right")
        windows /= factors
        sizes = jobs[:, WIDTH : WIDTH + 2]
        sizes[:] = -(-sizes // factors)

        edges, starts, room = _groups(4 * sizes.prod(axis=1))
        arena = allocate((room + OVERREAD,), np.uint8)
        jobs[:, PIXELS] = arena.ctypes.data + starts
        space = workspace(int(sizes.max()), max(self.out.shape[2:]))
        data, places = self.data.data, arena.data
        each = np.column_stack([rows, self.offsets[rows], self.offsets[rows + 1], starts, sizes]).tolist()
        for first, last in pairwise(edges):
            for row, start, stop, at, width, height in each[first:last]:
                try:
                    made = decode_jpeg(data[start:stop], "RGBX", False, False, height, width, 1, places[at:])
                    if made.shape != (height, width, 4):
                        raise ValueError("the header is ambiguous")
                except ValueError as complaint:
                    try:
                        check_jpeg_complaint(complaint)
                        retry.append(row)
                    except Undecodable as error:
                        self.reasons[row] = str(error)
            resize(jobs[first:last], windows[first:last], self.out.reshape(-1), self.out.strides[1], *space)
        return retry

    def _resize_decoded(self, decoded: list[tuple[int, Array, int]]) -> None:
        rows, images, orientations = zip(*decoded)
        sizes = np.array([image.shape[1::-1] for image in images])
        jobs, windows = self._plan(np.array(rows), sizes, np.array(orientations))
        spans = 4 * sizes.prod(axis=1)
        arena = allocate((int(spans.sum()) + OVERREAD,), np.uint8)
        np.concatenate(images, axis=None, out=arena[:-OVERREAD])
        jobs[:, PIXELS] = arena.ctypes.data + np.cumsum(spans) - spans
        space = workspace(int(sizes.max()), max(self.out.shape[2:]))
        resize(jobs, windows, self.out.reshape(-1), self.out.strides[1], *space)


def _groups(spans: Rows) -> tuple[list[int], Rows, int]:
    """The edges of groups of neighbours, each one's start within its group, and the size of the largest group."""
    starts = np.cumsum(spans) - spans
    firsts = np.flatnonzero(np.diff(starts // _GROUP_BYTES, prepend=-1))
    edges = [*firsts.tolist(), len(spans)]
    starts -= np.repeat(starts[firsts], np.diff(edges))
    return edges, starts, int((starts + spans).max())
