"""HDF5: a column for each dataset, or the nine columns of the layout `kdd2020`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from feedline.batch import layouts
from feedline.batch.layouts import Padded
from feedline.batch.padding import DEFAULT_PAD
from feedline.batch.retype import conform
from feedline.batch.types import tensor_type
from feedline.errors import DataError, UsageError
from feedline.extras import require
from feedline.readers.binary import (
    SharedDigest,
    check_expansion,
    joined_schema,
    narrowed,
    parsing,
    refuse_compressed,
)
from feedline.readers.hdf5_columns import Column, Contiguous
from feedline.readers.ndarrays import BLOCK_BYTES, choose_arrays
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject, numbered

SUFFIXES = (".h5", ".hdf5", ".hdf")
_KDD_PATHS = (*layouts.KDD_TENSORS.values(), layouts.KDD_QUERIES, layouts.KDD_OTHERS)
_MOST_BLOCK_ROWS = 1 << 18


def read(
    files: list[InputFile],
    columns: Mapping[str, Any] | None = None,
    arrays: Sequence[str] | None = None,
    group: str = "/",
    layout: str | None = None,
) -> Source:
    """`arrays` chooses some datasets, by their paths within `group`. The layout is recognised by its paths."""
    if layout not in (None, "kdd2020"):
        raise UsageError(f"{layout!r} is not a layout of HDF5; there is only 'kdd2020'")
    schemas, parts, types = [], [], dict[str, Any]()
    for file in files:
        with _opened(file, group) as root:
            shapes = _shapes(root)
            is_kdd = layout or (arrays is None and shapes.keys() == set(_KDD_PATHS))
            found, rows = _kdd_columns(file, shapes) if is_kdd else _columns(file, root, shapes, arrays)
            schemas.append(pa.schema([column.field(file, root, name) for name, column in found.items()]))
            types |= {
                name: _text(schemas[-1].field(name).type) for name in found if found[name].is_text(root)
            }
            row_bytes, step = _measure(file, root, list(found.values()), rows)
            paths = {column.path for column in found.values() if not column.padded}
            contiguous = {path: each for path in paths if (each := Contiguous.of(file, root[path]))}
        digest = SharedDigest(file)
        for start in range(0, rows, 2 * step):
            span = range(start, min(start + 2 * step, rows), step)
            size = (span.stop - start) * row_bytes
            parts.append(partial(_Rows, file, group, found, contiguous, span, size, digest))
    schema = joined_schema(files, schemas)
    source = Planned(Plan(schema, [part(schema) for part in parts], ["hdf5", group], files))
    types |= columns or {}
    return source.cast(types) if types else source


@contextmanager
def _opened(file: InputFile, group: str, expected: int | None = None) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    refuse_compressed(file, "HDF5")
    with parsing(file, "HDF5", KeyError, RuntimeError, TypeError, ValueError), ExitStack() as stack:
        source = (
            file.location
            if type(file) is InputFile
            else stack.enter_context(file.open(expected, locked=True))
        )
        root = stack.enter_context(h5py.File(source, "r"))
        if root.get(group, getclass=True) is not h5py.Group:
            raise UsageError(f"{file.path} has no group {group!r}; its root has {', '.join(root)}")
        yield root[group]


def _shapes(root: Any) -> dict[str, tuple[int, ...]]:
    """Links are not followed: they may lead to other files, or to a dataset that is listed already."""
    paths: list[str] = []
    root.visit(paths.append)
    order = {name: index for index, name in enumerate(root)}
    paths.sort(key=lambda path: order[path.partition("/")[0]])
    return {path: each.shape or () for path in paths if hasattr(each := root[path], "shape")}


def _columns(
    file: InputFile, root: Any, shapes: Mapping[str, tuple[int, ...]], arrays: Sequence[str] | None
) -> tuple[dict[str, Column], int]:
    padded = layouts.decode_note(root.attrs.get(layouts.NOTE, "{}"))
    names, rows = choose_arrays(file, shapes, arrays, padded)
    found: dict[str, Column] = {}
    for path in names:
        if fields := root[path].dtype.names:
            found |= {f"{path}/{name}" if len(names) > 1 else name: Column(path, name) for name in fields}
        elif path in padded:
            found[path] = Column(path, None, Column(padded[path].lengths), padded[path])
        else:
            found[path] = Column(path)
    return found, rows


def _kdd_columns(file: InputFile, shapes: Mapping[str, tuple[int, ...]]) -> tuple[dict[str, Column], int]:
    if missing := [path for path in _KDD_PATHS if path not in shapes]:
        raise DataError(f"{file.path} is not in the layout kdd2020: it has no {missing[0]!r}")
    rows = choose_arrays(file, shapes, _KDD_PATHS, {})[1]
    ranks = [len(shapes[path]) for path in _KDD_PATHS]
    if shapes[layouts.KDD_OTHERS] != (rows, 5) or ranks != [3, 3, 2, 1, 2]:
        raise DataError(f"{file.path} is not in the layout kdd2020: its shapes are {dict(shapes)}")
    found = {name: Column(layouts.KDD_OTHERS, index) for index, name in enumerate(layouts.KDD_NUMBERS)}
    for name, path in layouts.KDD_TENSORS.items():
        found[name] = Column(path, None, found["num_boxes"], Padded("num_boxes", DEFAULT_PAD))
    found["query"] = Column(layouts.KDD_QUERIES)
    return {name: found[name] for name in layouts.KDD_COLUMNS}, rows


def _text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return tensor_type(_text(kind.value_type), [kind.list_size])
    return pa.large_string()


def _measure(file: InputFile, root: Any, columns: list[Column], rows: int) -> tuple[int, int]:
    """About the bytes of a row, and the rows of a block."""
    datasets = {column.path: root[column.path] for column in columns}
    padded = {column.path for column in columns if column.padded}
    dense = sum(dataset.nbytes for path, dataset in datasets.items() if path not in padded)
    check_expansion(file, max(dense, rows))
    # Only the file's size tells of values of variable length.
    varies = padded or any(dataset.dtype.hasobject for dataset in datasets.values())
    row_bytes = max(1, max(dense, file.size if varies else 0) // max(rows, 1))
    step = max(1, min(BLOCK_BYTES // row_bytes, _MOST_BLOCK_ROWS))
    # A compressed chunk that several blocks share would be expanded for each.
    chunk = max((each.chunks[0] for each in datasets.values() if each.compression), default=1)
    return row_bytes, -(-step // chunk) * chunk if chunk < 32 * step else 32 * step


@dataclass
class _Rows(Partition):
    file: InputFile
    group: str
    columns: dict[str, Column]
    contiguous: dict[str, Contiguous]
    starts: range
    size: int
    digest: SharedDigest
    schema: pa.Schema

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema = narrowed(self.schema, columns)
        names = [name for name in self.columns if name in schema.names] or list(self.columns)[:1]
        paths = {self.columns[name].path for name in names}
        direct = {path: self.contiguous[path] for path in paths & self.contiguous.keys()}
        with _opened(self.file, self.group, self.size) if len(direct) < len(paths) else nullcontext() as root:
            for start in self.starts:
                stop = min(start + self.starts.step, self.starts.stop)
                arrays = {path: each.read(self.file, start, stop) for path, each in direct.items()}
                data = pa.record_batch(
                    [self.columns[n].read(root, start, stop, arrays) for n in names], names
                )
                yield Block(conform(data, schema), numbered(self.file.path, start + 1))

    def fingerprint(self) -> str:
        return f"{self.digest()} {self.starts}"
