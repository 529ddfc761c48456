"""Column types: their names, their plain form, their shape as arrays, and the type that holds two others.

The *plain* form is what shards and fetched columns use: numbers, times, decimals, fixed-size bytes,
`large_string`, `large_binary`, `large_list`, fixed-size lists and structs. Its offsets cannot overflow.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.errors import ColumnError, DataError, UnsupportedTypeError, UsageError
from feedline.settings import limits

_ALIASES = {"str": "string", "text": "string", "bytes": "binary", "int": "int64", "float": "float64"}
_ALIASES |= {"date": "date32", "timestamp": "timestamp[us]", "datetime": "timestamp[us]", "boolean": "bool"}


class Numeric(NamedTuple):
    """A column that becomes an array: `[rows, *shape]`, or `[rows, length, *shape]` if ragged."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    ragged: bool

    @property
    def item_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_ragged(kind: pa.DataType) -> bool:
    return bool(
        is_.is_large_list(kind)
        or is_.is_list(kind)
        or is_.is_map(kind)
        or is_.is_list_view(kind)
        or is_.is_large_list_view(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return bool(is_.is_integer(kind) or is_.is_floating(kind) or is_.is_boolean(kind))


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of the items of any kind of list."""
    return kind.field(0).type


def tensor_type(element: pa.DataType, shape: Sequence[int]) -> pa.DataType:
    for size in reversed(shape):
        element = pa.list_(element, size)
    return element


_COMMONEST = frozenset(
    kind.id
    for kind in (pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.large_string(), pa.large_binary())
)


def plain_type(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    if depth > limits.nesting:
        raise UnsupportedTypeError(f"it is nested more than fl.limits.nesting = {limits.nesting} levels deep")
    if kind.id in _COMMONEST:
        return kind
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation and list(kind.permutation) != sorted(kind.permutation):
            raise UnsupportedTypeError("a tensor with permuted axes cannot be kept; make it contiguous first")
        return tensor_type(kind.value_type, kind.shape)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, depth)
    if is_.is_dictionary(kind) or is_.is_run_end_encoded(kind):
        return plain_type(kind.value_type, depth)
    if is_ragged(kind):
        return pa.large_list(plain_type(item_type(kind), depth + 1))
    if is_.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type, depth + 1), kind.list_size)
    if is_.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type, depth + 1)) for field in kind])
    if is_.is_string(kind) or is_.is_string_view(kind):
        return pa.large_string()
    if is_.is_binary(kind) or is_.is_binary_view(kind):
        return pa.large_binary()
    if is_.is_union(kind):
        raise UnsupportedTypeError(
            f"the type {kind} cannot be kept; make it a struct, or select other columns"
        )
    return kind


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema in plain types. It refuses what cannot be kept."""
    if len(schema) > limits.columns:
        raise DataError(f"{len(schema):,} columns are more than fl.limits.columns = {limits.columns:,}")
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise DataError(f"more than one column is named {repeated[0]!r}; give each column its own name")
    fields = []
    for field in schema:
        try:
            fields.append(pa.field(field.name, plain_type(field.type)))
        except UnsupportedTypeError as error:
            raise UnsupportedTypeError(f"column {field.name!r}: {error}") from None
    return pa.schema(fields)


@lru_cache(maxsize=4096)
def numeric(plain: pa.DataType) -> Numeric | None:
    """How a column of a plain type becomes an array, or None if it becomes a Python list."""
    ragged = is_.is_large_list(plain)
    kind, shape = plain.value_type if ragged else plain, []
    while is_.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    return Numeric(np.dtype(kind.to_pandas_dtype()), tuple(shape), ragged) if is_number(kind) else None


def parse_type(declared: Any) -> pa.DataType:
    """An Arrow type from itself, a NumPy or Python type, or a name: `int32`, `uint8[3,32,32]`, `float32[*,4]`."""
    if isinstance(declared, pa.DataType):
        return declared
    try:
        if not isinstance(declared, str):
            return pa.from_numpy_dtype(np.dtype(declared))
        name = declared.strip().lower()
        if match := re.fullmatch(r"(\w+)\s*\[\s*(\*\s*,?)?([\d,\s]*)\]", name):
            kind = tensor_type(parse_type(match[1]), [int(size) for size in re.findall(r"\d+", match[3])])
            return pa.large_list(kind) if match[2] else kind
        return pa.type_for_alias(_ALIASES.get(name, name))
    except ValueError, TypeError, pa.ArrowNotImplementedError:
        raise UsageError(
            f"{declared!r} is not a type; use a name such as int32, float32, bool, string, date, "
            "uint8[3,32,32] or float32[*,4], or an Arrow type"
        ) from None


def type_name(kind: pa.DataType) -> str:
    """A short name for people, in the spelling that `parse_type` reads where there is one."""
    plain = plain_type(kind)
    if form := numeric(plain):
        axes = ["*"] * form.ragged + [str(size) for size in form.shape]
        return form.dtype.name + (f"[{','.join(axes)}]" if axes else "")
    return str(plain).replace("large_", "").replace("item: ", "")


def unify(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type that holds the values of both, or None. Whole numbers beside floats are checked when cast."""
    if a == b or is_.is_null(b):
        return a
    if is_.is_null(a):
        return b
    if plain_type(a) == plain_type(b):
        return plain_type(a)
    a, b = plain_type(a), plain_type(b)
    if is_.is_struct(a) and is_.is_struct(b):
        fields = {field.name: field.type for field in a}
        for field in b:
            fields[field.name] = unify(fields.get(field.name, pa.null()), field.type)
        return None if None in fields.values() else pa.struct(fields)
    if all(is_.is_large_list(kind) or is_.is_fixed_size_list(kind) for kind in (a, b)):
        item = unify(a.value_type, b.value_type)
        sizes = {getattr(kind, "list_size", None) for kind in (a, b)}
        return (
            None
            if item is None
            else pa.list_(item, *sizes)
            if len(sizes) == 1 and None not in sizes
            else pa.large_list(item)
        )
    if all(is_.is_integer(kind) or is_.is_floating(kind) for kind in (a, b)):
        wider = np.promote_types(a.to_pandas_dtype(), b.to_pandas_dtype())
        both_whole = is_.is_integer(a) and is_.is_integer(b)
        return pa.int64() if both_whole and wider.kind == "f" else pa.from_numpy_dtype(wider)
    if all(is_.is_decimal(kind) for kind in (a, b)) or all(is_.is_timestamp(kind) for kind in (a, b)):
        try:
            pair = [pa.schema([("x", kind)]) for kind in (a, b)]
            return pa.unify_schemas(pair, promote_options="permissive").field(0).type
        except pa.ArrowInvalid, pa.ArrowTypeError:
            return None
    return None


def unify_schemas(schemas: Sequence[pa.Schema], origins: Sequence[str]) -> pa.Schema:
    """One schema for all, with columns in order of first appearance. `origins` name them in errors."""
    if all(schema.equals(schemas[0]) for schema in schemas):
        return schemas[0]
    fields: dict[str, tuple[pa.Field, str]] = {}
    for schema, origin in zip(schemas, origins):
        for field in schema:
            known, where = fields.setdefault(field.name, (field.with_nullable(True), origin))
            kind = unify(known.type, field.type)
            if kind is None:
                raise DataError(
                    f"column {field.name!r} is {type_name(known.type)} in {where} "
                    f"but {type_name(field.type)} in {origin}, and no type holds both"
                )
            if kind != known.type:
                fields[field.name] = known.with_type(kind), origin
    return pa.schema([field for field, _ in fields.values()])


def check_columns(names: Sequence[str], available: Sequence[str]) -> None:
    known = set(available)
    for name in names:
        if not isinstance(name, str) or name not in known:
            listed = ", ".join(map(repr, available[:30])) + (", ..." if len(available) > 30 else "")
            raise ColumnError(f"there is no column {name!r}; the columns are {listed}")
