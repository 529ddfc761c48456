"""CIFAR-10, in its binary release or its Python one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_numpy
from feedline.batch.labels import with_classes
from feedline.batch.types import tensor_type
from feedline.errors import BadRows, DataError, RecordError, UsageError
from feedline.readers.binary import check_expansion, expanded, parsing
from feedline.readers.pickles import load_pickle
from feedline.source.base import Planned, Source, reject_rows
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject, numbered

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_SHAPE, _RECORD_BYTES, _BLOCK_ROWS = (3, 32, 32), 3073, 1024
_BATCH = re.compile(r"(?:.*/)?(?:(data_batch_\d+)|test_batch)[^/.]*(\.bin)?(\.gz|\.zst|\.bz2)?", re.I)
_DOWNLOAD = re.compile(r"cifar-10-(python|binary)\.(tar|tar\.gz|tgz)", re.I)
_SCHEMA = pa.schema(
    [("image", tensor_type(pa.uint8(), _SHAPE)), with_classes(pa.field("label", pa.int64()), CLASSES)]
)


def claims(files: list[InputFile]) -> bool:
    return len(files) < 16 and any(
        _BATCH.fullmatch(file.name) or _DOWNLOAD.fullmatch(file.name) for file in files
    )


def pick(files: list[InputFile]) -> list[InputFile]:
    picked = [file for file in files if not file.listed or _BATCH.fullmatch(file.name)]
    return picked or [file for file in files if file.suffix in (".bin", ".tar")]


def read(files: list[InputFile], split: str | None = None) -> Source:
    """`split` is "train" or "test". A folder that has both needs it."""
    if archives := [file.path for file in files if file.suffix == ".tar"]:
        raise UsageError(f"{archives[0]} is an archive; unpack it with tar -xf, and read its folder")
    matches = [_BATCH.fullmatch(file.name) for file in files]
    splits = [match and ("train" if match[1] else "test") for match in matches]
    if split is None and len({each for each, file in zip(splits, files) if file.listed}) > 1:
        raise UsageError(
            "the folder has training and test batches; choose with split='train' or split='test'"
        )
    if split is not None:
        if split not in splits:
            raise UsageError(
                f"there is no split {split!r}; the files have {sorted(set(filter(None, splits)))}"
            )
        files = [file for file, each in zip(files, splits) if each == split]
    return Planned(Plan(_SCHEMA, [_Batch(file, file.size) for file in files], ["cifar10"], files))


@dataclass
class _Batch(Partition):
    file: InputFile
    size: int

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first, path = 1, self.file.path
        for images, labels in self._records(reject):
            arrays = [from_numpy(images.reshape(-1, *_SHAPE)), from_numpy(labels.astype(np.int64))]
            block = Block(pa.record_batch(arrays, schema=_SCHEMA), numbered(path, first))
            bad = np.flatnonzero((labels < 0) | (labels >= len(CLASSES))).tolist()
            reasons = {row: f"expected a label from 0 to 9, found {labels[row]}" for row in bad}
            yield reject_rows(block, BadRows(reasons, "label"), reject) if bad else block
            first += len(labels)

    def _records(self, reject: Reject) -> Iterator[tuple[Array, Array]]:
        pieces = self._pieces()
        start = next(pieces, b"")
        is_pickle = bytes(start[:1]) == b"\x80"  # No label is that large.
        if is_pickle and self.file.suffix != ".bin":
            yield self._unpickled(b"".join([start, *pieces]) if self.file.codec else self.file.read())
            return
        done = 0
        for piece in chain([start], pieces):
            count, rest = divmod(len(piece), _RECORD_BYTES)
            records, done = np.ndarray((count, _RECORD_BYTES), np.uint8, piece), done + count
            yield records[:, 1:], records[:, 0]
            if rest:
                reason = f"expected a record of {_RECORD_BYTES:,} bytes, found {rest:,}"
                reject(RecordError(reason, self.file.path, done + 1, "image"))

    def _pieces(self) -> Iterator[pa.Buffer]:
        total = 0
        with parsing(self.file, "CIFAR-10"), expanded(self.file) as stream:
            while piece := stream.read_buffer(_BLOCK_ROWS * _RECORD_BYTES):
                check_expansion(self.file, total := total + len(piece))
                yield piece

    def _unpickled(self, content: bytes | pa.Buffer) -> tuple[Array, Array]:
        batch = load_pickle(content, self.file.path)
        entries = batch.items() if isinstance(batch, dict) else ()
        named = {key.decode("latin1") if isinstance(key, bytes) else key: value for key, value in entries}
        images, labels = named.get("data"), named.get("labels")
        if isinstance(labels, list) and set(map(type, labels)) <= {int}:
            labels = np.array(labels or np.empty(0, np.int64))
        if not (
            isinstance(images, np.ndarray)
            and isinstance(labels, np.ndarray)
            and (images.dtype, images.shape, labels.ndim) == (np.uint8, (labels.size, _RECORD_BYTES - 1), 1)
            and labels.dtype.kind in "iu"
        ):
            raise DataError(f"{self.file.path} must hold 'data', as uint8 [n, 3072], and n whole 'labels'")
        return images, labels

    def fingerprint(self) -> str:
        return self.file.digest()
