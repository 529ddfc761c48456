"""Steps that change a column's values: `cast` and `fill_null`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import from_numpy, from_offsets, items_of, to_numpy
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import Column, to_arrow
from feedline.batch.padding import Pad, Pieces
from feedline.batch.retype import CAST_ERRORS, retype, to_plain
from feedline.batch.types import check_columns, numeric, parse_type, plain_type, tensor_type, type_name
from feedline.errors import BadRows, UsageError
from feedline.source.steps import Step


class _PerColumn(Step):
    """Changes each named column by itself, as `settings[name]` says."""

    settings: Mapping[str, Any]

    @abstractmethod
    def field(self, field: pa.Field) -> pa.Field: ...

    @abstractmethod
    def change(self, name: str, column: Column) -> Column: ...

    def schema(self, schema: pa.Schema) -> pa.Schema:
        check_columns(list(self.settings), schema.names)
        return pa.schema([self.field(field) if field.name in self.settings else field for field in schema])

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        columns = dict(chunk.columns)
        for name in self.settings:
            if name in (columns if request.columns is None else request.columns):
                columns[name] = self.change(name, columns[name])
        return Chunk(columns, chunk.pads)


class Cast(_PerColumn):
    def __init__(self, types: Mapping[str, Any]) -> None:
        self.settings = {name: parse_type(kind) for name, kind in types.items()}
        self.recipe = ["cast", {name: str(kind) for name, kind in self.settings.items()}]

    def _target(self, name: str, kind: pa.DataType) -> pa.DataType:
        """A number type, given for a tensor, is that of its elements."""
        target, form = self.settings[name], numeric(plain_type(kind))
        wanted = numeric(plain_type(target))
        if not (form and wanted) or wanted.shape or wanted.ragged or not (form.shape or form.ragged):
            return target
        return (
            pa.large_list(tensor_type(target, form.shape)) if form.ragged else tensor_type(target, form.shape)
        )

    def field(self, field: pa.Field) -> pa.Field:
        target = self._target(field.name, field.type)
        try:
            retype(pa.nulls(0, plain_type(field.type)), target)
        except CAST_ERRORS:
            kinds = f"{type_name(field.type)}, which cannot become {type_name(target)}"
            raise UsageError(f"column {field.name!r} is {kinds}") from None
        return Pad.of(field).attach(pa.field(field.name, target))

    def narrow(self, request: Request) -> Request:
        return request.but(padded=False)

    def change(self, name: str, column: Column) -> Column:
        array = to_plain(to_arrow(name, column))
        target = self._target(name, array.type)
        try:
            return _cast(array, target)
        except CAST_ERRORS:
            found = {row: str(array[row].as_py())[:80] for row in _misfits(array, target, 0)}
            raise BadRows(
                {row: f"expected {type_name(target)}, found {found[row]}" for row in found}, name
            ) from None


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Floats may be rounded, as asked. Nothing may overflow, or lose a fraction."""
    result = retype(array, target)
    before, after = numeric(array.type), numeric(plain_type(target))
    if before and after and after.dtype.kind == "f" and not np.can_cast(before.dtype, after.dtype):
        if _infinities(to_plain(result)) > _infinities(array):
            raise pa.ArrowInvalid("overflow")
    elif before and after and after.dtype.kind == "b" and retype(result, array.type) != array:
        raise pa.ArrowInvalid("neither 0 nor 1")
    return result


def _infinities(array: pa.Array) -> int:
    values, nulls = to_numpy(items_of(array)[1] if pa.types.is_large_list(array.type) else array)
    return int(np.count_nonzero(np.isinf(values) if nulls is None else np.isinf(values) & ~nulls))


def _misfits(array: pa.Array, target: pa.DataType, first: int) -> Iterator[int]:
    try:
        _cast(array, target)
    except CAST_ERRORS:
        half = len(array) // 2
        if half:
            yield from _misfits(array[:half], target, first)
            yield from _misfits(array[half:], target, first + half)
        else:
            yield first


class FillNull(_PerColumn):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.settings = {
            name: getattr(value, "tolist", lambda v=value: v)() for name, value in values.items()
        }
        self.recipe = ["fill_null", repr(self.settings)]

    def field(self, field: pa.Field) -> pa.Field:
        filled = self.change(field.name, pa.nulls(1, plain_type(field.type)))
        return field.with_type(filled.type) if pa.types.is_null(field.type) else field  # type: ignore[union-attr]

    def change(self, name: str, column: Column) -> Column:
        if isinstance(column, np.ndarray) or (isinstance(column, Pieces) and column.lengths is not None):
            return column
        array, value = to_plain(to_arrow(name, column)), self.settings[name]
        form = numeric(array.type)
        try:
            if form is None or isinstance(value, list):
                if pa.types.is_null(array.type):
                    return pa.repeat(value, len(array))
                return array.fill_null(pa.scalar(value, array.type))
            # A number goes wherever one is missing, at any depth. A missing ragged row has no items.
            filler = Pad(value=value).filler(form.dtype, name)[0]
        except (*CAST_ERRORS, OverflowError, TypeError, ValueError):
            kind = type_name(array.type)
            raise UsageError(f"column {name!r} is {kind}, so its nulls cannot become {value!r}") from None
        if form.ragged and array.null_count:
            array = array.fill_null(pa.scalar([], array.type))
        offsets, items = items_of(array) if form.ragged else (None, array)
        values, nulls = to_numpy(items)
        values = values.copy() if nulls is None else np.where(nulls, filler, values)
        return values if offsets is None else from_offsets(offsets, from_numpy(values))
