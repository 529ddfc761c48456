"""The categories of dictionary columns. Shards hold plain values, so the schema remembers their order."""

import base64
from collections.abc import Mapping, Sequence

import pyarrow as pa

from feedline.batch.retype import conform, retype, to_plain

_KEY = b"feedline.categories"
_MOST = 1 << 16


def categories_of(data: pa.RecordBatch) -> dict[str, str]:
    """Each dictionary column's categories, as text for `remember`."""
    found = {}
    for index, field in enumerate(data.schema):
        kind = field.type
        if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
            values = data.column(index).dictionary
            if len(values) <= _MOST:
                found[field.name] = base64.b64encode(
                    pa.record_batch([to_plain(values)], [""]).serialize()
                ).decode()
    return found


def remember(schema: pa.Schema, categories: dict[str, str]) -> pa.Schema:
    fields = [
        field.with_metadata({**(field.metadata or {}), _KEY: categories[field.name]})
        if field.name in categories
        else field
        for field in schema
    ]
    return pa.schema(fields, schema.metadata)


def remembered(schema: pa.Schema) -> dict[str, str]:
    return {field.name: field.metadata[_KEY].decode() for field in schema if _KEY in (field.metadata or {})}


def with_room(schema: pa.Schema, others: Sequence[Mapping[str, str]]) -> pa.Schema:
    """Wider indices where other rows bring other categories. pandas makes them only just wide enough."""
    own = remembered(schema)
    for index, field in enumerate(schema):
        kind, name = field.type, field.name
        narrow = pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32
        if narrow and any(other.get(name) != own.get(name) for other in others):
            schema = schema.set(
                index, field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
            )
    return schema


def restore(data: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Plain columns in their logical types, with remembered categories first and in their order."""
    for field in filter(lambda field: pa.types.is_dictionary(field.type), schema):
        if saved := (field.metadata or {}).get(_KEY):
            import pyarrow.compute as pc

            column, kind = to_plain(data[field.name]), field.type
            known = pa.ipc.read_record_batch(
                pa.py_buffer(base64.b64decode(saved)), pa.schema([("", column.type)])
            )
            values = pa.concat_arrays([known[0], column.drop_null()]).unique()
            indices = pc.index_in(column, values, skip_nulls=True).cast(kind.index_type)
            column = pa.DictionaryArray.from_arrays(
                indices, retype(values, kind.value_type), ordered=kind.ordered
            )
            data = data.set_column(data.schema.get_field_index(field.name), field.name, column)
    return conform(data, schema)
