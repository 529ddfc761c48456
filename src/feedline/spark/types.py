"""Spark's types as Arrow's, and back."""

from typing import Any

import pyarrow as pa
import pyarrow.types as is_
from pyspark.errors import PySparkException
from pyspark.sql import types as sql
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from feedline.batch.types import plain_schema, plain_type, type_name
from feedline.errors import DataError, UnsupportedTypeError

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
}


def arrow_schema(spark_schema: Any) -> pa.Schema:
    """Instants are in UTC, whatever the session's zone, and ML vectors are lists."""
    fields = []
    for field in spark_schema:
        try:
            kind = to_arrow_type(
                _without_vectors(field.dataType),
                timezone="UTC",
                error_on_duplicated_field_names_in_struct=True,
            )
        except PySparkException:
            raise UnsupportedTypeError(
                f"column {field.name!r} is {field.dataType.simpleString()}, which Spark cannot give as Arrow; "
                "cast it or leave it out"
            ) from None
        fields.append(pa.field(field.name, kind))
    if not fields:
        raise DataError("the DataFrame has no columns")
    plain_schema(pa.schema(fields))
    return pa.schema(fields)


def _without_vectors(kind: Any) -> Any:
    if isinstance(kind, sql.UserDefinedType):
        # By name, since pyspark.ml and pyspark.mllib each have one.
        is_vector = type(kind).__name__ == "VectorUDT"
        return sql.ArrayType(sql.DoubleType()) if is_vector else _without_vectors(kind.sqlType())
    if isinstance(kind, sql.ArrayType):
        return sql.ArrayType(_without_vectors(kind.elementType))
    if isinstance(kind, sql.MapType):
        return sql.MapType(_without_vectors(kind.keyType), _without_vectors(kind.valueType))
    if isinstance(kind, sql.StructType):
        return sql.StructType([sql.StructField(each.name, _without_vectors(each.dataType)) for each in kind])
    return kind


def spark_schemas(schema: pa.Schema) -> tuple[Any, pa.Schema]:
    """The narrowest Spark schema that holds every value, and the same in Arrow."""
    fields, held = [], []
    for field in schema:
        try:
            held.append(pa.field(field.name, _held_as(field.type)))
            fields.append(
                sql.StructField(field.name, from_arrow_type(held[-1].type, prefer_timestamp_ntz=True))
            )
        except PySparkException, ValueError:
            raise UnsupportedTypeError(
                f"column {field.name!r} is {type_name(field.type)}, which Spark cannot hold; use .cast or .select"
            ) from None
    return sql.StructType(fields), pa.schema(held)


def _held_as(kind: pa.DataType) -> pa.DataType:
    if is_.is_map(kind):
        return pa.map_(_held_as(kind.key_type), _held_as(kind.item_type))
    if is_.is_struct(kind):
        return pa.struct([(field.name, _held_as(field.type)) for field in kind])
    plain = plain_type(kind)
    if is_.is_large_list(plain) or is_.is_fixed_size_list(plain):
        return pa.list_(_held_as((kind if kind.num_fields else plain).field(0).type))
    if is_.is_struct(plain):
        return _held_as(plain)
    if is_.is_timestamp(plain):
        return pa.timestamp("us", plain.tz and "UTC")
    if is_.is_duration(plain):
        return pa.duration("us")
    if is_.is_time(plain):
        return pa.time64("ns")
    if is_.is_decimal(plain):
        return pa.decimal128(plain.precision, plain.scale)
    return pa.binary() if is_.is_fixed_size_binary(plain) else _WIDER.get(plain, plain)
