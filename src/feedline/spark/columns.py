"""What `columns=` declares that Spark has no type for: tensors, class labels and embedded files."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.batch.arrays import to_numpy
from feedline.batch.batch import Batch
from feedline.batch.labels import with_classes
from feedline.batch.retype import to_plain
from feedline.batch.types import check_columns, numeric, parse_type, plain_type, type_name
from feedline.errors import UsageError
from feedline.readers.base64 import Base64
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.faults import Fault, first_faults
from feedline.source.base import Source
from feedline.source.transform import BadRows, Transform, arrow_column

FILE = "file"
_UNLABELLED = -1


def declare(source: Source, columns: Mapping[str, Any]) -> Source:
    schema = source.schema
    check_columns(list(columns), schema.names)
    for name, declared in columns.items():
        if isinstance(declared, list | tuple):
            source = source.map(_Labels(name, declared))
        elif isinstance(declared, Base64):
            source = source.map(_Decode(name, declared))
        elif is_file(declared):
            source = source.map(_Embed(name))
        else:
            source = _as_type(source, schema.field(name), parse_type(declared))
    return source


def is_file(declared: Any) -> bool:
    return isinstance(declared, str) and declared == FILE


def _as_type(source: Source, field: pa.Field, target: pa.DataType) -> Source:
    given, wanted = numeric(plain_type(field.type)), numeric(plain_type(target))
    if not (given and given.ragged and wanted and not wanted.ragged and len(wanted.shape) > 1):
        return source.cast({field.name: target})
    flat = pa.list_(pa.from_numpy_dtype(wanted.dtype), math.prod(wanted.shape))
    return source.cast({field.name: flat}).map(_Fold(field.name, target))


class _Fold(Transform):
    """A flat array as a tensor, in row-major order."""

    def __init__(self, name: str, target: pa.DataType) -> None:
        self.name, self.inputs, self.target, self.recipe = name, [name], target, [name, str(target)]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        return [pa.field(self.name, self.target)]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        flat, form = arrow_column(batch, self.name), numeric(plain_type(self.target))
        assert form
        tensor = pa.fixed_shape_tensor(flat.type.value_type, form.shape)
        return {self.name: to_plain(pa.ExtensionArray.from_storage(tensor, flat))}


class _Decode(Transform):
    def __init__(self, name: str, tensor: Base64) -> None:
        self.name, self.tensor, self.recipe = name, tensor, [name, repr(tensor)]
        self.inputs = [name, *filter(None, [tensor.count_column])]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        _check_text(schema.field(self.name), "base64")
        if (count := self.tensor.count_column) and not pa.types.is_integer(schema.field(count).type):
            raise UsageError(f"{count!r} gives the length of {self.name!r}, so it must hold whole numbers")
        return [pa.field(self.name, self.tensor.type)]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        text, counts, faults = arrow_column(batch, self.name), None, list[Fault]()
        present = to_numpy(text.is_valid())[0]
        rows = np.flatnonzero(present)
        if self.tensor.count_column:
            counts = to_numpy(arrow_column(batch, self.tensor.count_column).cast(pa.int64()).fill_null(0))[0][
                rows
            ]
        packed = text.take(rows) if text.offset or text.null_count else text
        tensors = self.tensor.decode(Cells.of(packed), 0, counts, faults)
        if faults:
            raise BadRows({int(rows[row]): reason for row, _, reason in first_faults(faults)}, self.name)
        if text.null_count:
            tensors = tensors.take(pa.array(np.cumsum(present) - 1, mask=~present))
        return {self.name: tensors}


def _check_text(field: pa.Field, what: str) -> None:
    if not pa.types.is_large_string(plain_type(field.type)):
        raise UsageError(f"{what} must be text, but {field.name!r} is {type_name(field.type)}")


class _Labels(Transform):
    """Names, or their numbers, to numbers."""

    def __init__(self, name: str, classes: Sequence[str]) -> None:
        if (
            not classes
            or not all(isinstance(each, str) for each in classes)
            or len(set(classes)) < len(classes)
        ):
            raise UsageError(f"the classes of {name!r} must be different names, not {classes!r:.80}")
        self.name, self.inputs, self.classes = name, [name], list(classes)
        self.recipe = [name, self.classes]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        kind = plain_type(schema.field(self.name).type)
        if not (pa.types.is_large_string(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            raise UsageError(f"class labels must be names or numbers, but {self.name!r} is {type_name(kind)}")
        return [with_classes(pa.field(self.name, pa.int64()), self.classes)]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        given = arrow_column(batch, self.name)
        if pa.types.is_large_string(given.type):
            labels = pc.index_in(given, pa.array(self.classes, given.type)).cast(pa.int64())
        else:  # Spark ML keeps labels as doubles.
            numbers = pa.array(np.arange(_UNLABELLED, len(self.classes)))
            labels = numbers.take(
                pc.index_in(given.cast(pa.float64(), safe=False), numbers.cast(pa.float64()))
            )
        if labels.null_count > given.null_count:
            unknown = np.flatnonzero(to_numpy(pc.and_(labels.is_null(), given.is_valid()))[0]).tolist()
            reason = f"is not one of the {len(self.classes):,} classes"
            raise BadRows({row: f"{given[row].as_py()!r:.80} {reason}" for row in unknown}, self.name)
        return {self.name: labels}


class _Embed(Transform):
    """Paths to the bytes of their files."""

    def __init__(self, name: str) -> None:
        self.name, self.inputs, self.recipe = name, [name], name

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        _check_text(schema.field(self.name), "paths")
        return [pa.field(self.name, pa.large_binary())]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        contents, reasons = [], {}
        for row, path in enumerate(arrow_column(batch, self.name).to_pylist()):
            try:
                contents.append(None if path is None else _content(path))
            except OSError as error:
                reasons[row] = f"cannot read {path!r:.300} on its executor: {error.strerror or error}"
        if reasons:
            raise BadRows(reasons, self.name)
        return {self.name: pa.array(contents, pa.large_binary())}


def _content(path: str) -> bytes:
    if path.startswith("file:"):  # As Spark names its inputs.
        path = unquote(urlsplit(path).path)
    if not os.path.isfile(path):  # A pipe or device might never end.
        raise FileNotFoundError("there is no such local file")
    with open(path, "rb") as file:
        return file.read()
