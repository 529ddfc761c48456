"""What the readers of binary files share."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import xxhash

from feedline.batch.retype import to_plain
from feedline.batch.types import numeric, plain_schema, plain_type, unify_schemas
from feedline.errors import DataError, FeedlineError, UnsupportedTypeError
from feedline.settings import limits
from feedline.source.files import InputFile

FREE_EXPANSION = 256 << 20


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
