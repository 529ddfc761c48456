"""What the readers of binary files share."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import offsets_of
from feedline.batch.retype import to_plain
from feedline.batch.types import numeric, plain_schema, plain_type, unify_schemas
from feedline.errors import DataError, FeedlineError, UnsupportedTypeError
from feedline.kernels.fields import check_utf8
from feedline.kernels.vectors import PADDING
from feedline.settings import limits
from feedline.source.files import InputFile

FREE_EXPANSION = 256 << 20
_AS_BYTES = {pa.string().id: pa.binary(), pa.large_string().id: pa.large_binary()}
_WORTH_BYTES = 256 << 10


@contextmanager
def parsing(file: InputFile, format: str, *errors: type[Exception]) -> Iterator[None]:
    """Name the file in a library's complaint about its bytes. A failure of the system passes through."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, *errors) as error:
        if isinstance(error, FeedlineError) or getattr(error, "errno", None):
            raise
        file.check_unchanged()
        raise DataError(f"{file.path} cannot be read as {format}: {error}") from None


def check_expansion(file: InputFile, expanded: int) -> None:
    if expanded > max(FREE_EXPANSION, limits.expansion * file.size):
        raise DataError(
            f"{file.path} expands from {file.size:,} to {expanded:,} bytes or more, "
            f"which is past fl.limits.expansion = {limits.expansion:,} times"
        )


def check_row_size(file: InputFile, column: str, size: int) -> None:
    if size > limits.tensor_bytes:
        raise DataError(
            f"{file.path}: one row of {column!r} takes {size:,} bytes, "
            f"which is past fl.limits.tensor_bytes = {limits.tensor_bytes:,}"
        )


def refuse_compressed(file: InputFile, format: str) -> None:
    if file.codec:
        raise DataError(f"{file.path} must be decompressed first: {format} is not read front to back")


def joined_schema(files: Sequence[InputFile], schemas: Sequence[pa.Schema]) -> pa.Schema:
    """One schema that holds the rows of every file."""
    for index, (file, schema) in enumerate(zip(files, schemas)):
        if index == 0 or not schema.equals(schemas[0]):
            with parsing(file, "a table"):
                _check_schema(file, schema)
    return unify_schemas(schemas, [file.path for file in files])


def _check_schema(file: InputFile, schema: pa.Schema) -> None:
    try:
        plain_schema(pa.schema([(name, pa.null()) for name in schema.names]))
    except DataError as error:
        raise DataError(f"{file.path}: {error}") from None
    for field in schema:
        with suppress(UnsupportedTypeError):  # It is refused later, unless other columns are selected.
            form = numeric(plain_type(field.type))
            check_row_size(file, field.name, form.item_bytes if form else 0)


def narrowed(schema: pa.Schema, columns: Sequence[str] | None) -> pa.Schema:
    """The part of `schema` that a partition must read. One column stays, to count the rows."""
    if columns is None:
        return schema
    wanted = set(columns or schema.names[:1])
    return pa.schema([field for field in schema if field.name in wanted], schema.metadata)


def with_count(data: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A batch of no columns, from a file that lacks all that are wanted, must still keep its length."""
    return data if data.num_columns else pa.record_batch({schema.names[0]: pa.nulls(len(data))})


def is_joinable(schema: pa.Schema) -> bool:
    """Joining batches would renumber categories, and Arrow cannot join every encoding."""
    return not re.search("dictionary<|run_end_encoded<|union<|_view", str(schema.types))


def validate(data: pa.RecordBatch) -> None:
    """As Arrow's full validation, which is eight times slower on text that is not ASCII."""
    if data.get_total_buffer_size() < _WORTH_BYTES or not any(
        kind.id in _AS_BYTES for kind in data.schema.types
    ):
        data.validate(full=True)
        return
    data.validate()
    try:
        for column in data.columns:
            column.slice(_rows_of_utf8(column)).validate(full=True)
    except pa.ArrowException:
        data.validate(full=True)  # Its message has the place in the whole batch.
        raise


def _rows_of_utf8(column: pa.Array) -> int:
    """How many of the first rows are known to be sound text. The kernel loads past a row, so not the last."""
    if column.type.id not in _AS_BYTES:
        return 0
    column.view(_AS_BYTES[column.type.id]).validate(full=True)
    plain = to_plain(column)
    offsets, text = offsets_of(plain), plain.buffers()[2] or pa.py_buffer(b"")
    wrong = np.empty(np.searchsorted(offsets[1:], text.size - PADDING), np.bool_)
    check_utf8(text.address, offsets, wrong)
    return 0 if wrong.any() else len(wrong)


def digest_batches(batches: Iterable[pa.RecordBatch]) -> str:
    state = xxhash.xxh3_128()

    def add(array: pa.Array) -> None:
        state.update(f"{array.offset} {len(array)}".encode())
        for buffer in array.buffers():
            state.update(buffer or b"-")

    for data in batches:
        for column in data.columns:
            if "dictionary<" in str(column.type):  # Its values are not among its buffers.
                column.validate(full=True)
                column = to_plain(column)
            add(column)
    return state.hexdigest()


def expanded(file: InputFile) -> pa.NativeFile:
    return pa.CompressedInputStream(file.open(), file.codec) if file.codec else file.open()


class SharedDigest:
    """A whole file's digest, for partitions whose bytes are scattered through it. It is computed once."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._digest, self._lock = file, "", threading.Lock()

    def __call__(self) -> str:
        self._file.check_unchanged()
        with self._lock:
            self._digest = self._digest or self._file.digest()
        return self._digest

    def __reduce__(self) -> tuple[object, ...]:
        return SharedDigest, (self._file,), {"_digest": self._digest}
