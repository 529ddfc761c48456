"""The steps that call a function: `map` and `filter`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, from_numpy, is_numeric, to_numpy
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import Column, check_lengths, join_arrays, to_arrow
from feedline.batch.frameworks import as_numpy, framework_of
from feedline.batch.padding import DEFAULT_PAD, Pad, Pieces
from feedline.batch.retype import CAST_ERRORS
from feedline.batch.types import check_columns, numeric, plain_type
from feedline.batch.values import from_values, with_nulls
from feedline.errors import BadRows, RecordError, TransformError, UnsupportedTypeError, UsageError
from feedline.source.processes import call_in_processes
from feedline.source.steps import Step
from feedline.source.transform import LazyBatch, Transform

KEEP = "\0keep"
"""The column in which a step that drops rows marks those that stay."""


class Apply(Step):
    """`map` with a built-in Transform."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.outputs, self.block_rows = transform, set[str](), transform.block_rows
        self.recipe = None if transform.recipe is None else [type(transform).__name__, transform.recipe]

    def schema(self, schema: pa.Schema) -> pa.Schema:
        check_columns(self.transform.inputs, schema.names)
        made = {field.name: field for field in self.transform.fields(schema)}
        self.outputs = set(made)
        kept = [field for field in schema if field.name in made or field.name not in self.transform.drops]
        fields = [Pad.of(old).attach(made.pop(old.name)) if old.name in made else old for old in kept]
        return pa.schema([*fields, *made.values()])

    def _is_needed(self, request: Request) -> bool:
        return request.columns is None or not self.outputs.isdisjoint(request.columns)

    def narrow(self, request: Request) -> Request:
        if not self._is_needed(request):
            return request
        if request.columns is None:
            return request.but(padded=False)
        kept = [name for name in request.columns if name not in self.outputs]
        return request.but(columns=list(dict.fromkeys([*kept, *self.transform.inputs])), padded=False)

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        made = self.transform(LazyBatch(chunk, request, None)) if self._is_needed(request) else {}
        drops = self.transform.drops
        kept = {name: column for name, column in chunk.columns.items() if name in made or name not in drops}
        return Chunk({**kept, **made}, chunk.pads)


class Map(Step):
    """`map` with a user's function, which sees one batch or one row at a time."""

    calls_python = True

    def __init__(
        self, function: Callable[[Any], Any], rows: bool, processes: int | None, version: Any
    ) -> None:
        if not callable(function):
            raise UsageError(f"expected a function, not {function!r}")
        if processes is not None and processes < 1:
            raise UsageError(f"processes must be at least 1, not {processes}")
        self.function, self.rows, self.processes = function, rows, processes
        self.name = getattr(function, "__qualname__", type(function).__qualname__)
        self.recipe = None if version is None else [type(self).__name__, self.name, rows, str(version)]

    def schema(self, schema: pa.Schema) -> pa.Schema | None:
        return None

    def narrow(self, request: Request) -> Request:
        # The function sees the padding that was set before it, not after.
        return request.but(columns=None, pads={}, padded=request.padded and not self.rows)

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        if self.processes and len(request.rows):
            results = call_in_processes(self.call, chunk, request, self.processes)
        else:
            results = [self.call(chunk, request)]
        return Chunk(
            {**chunk.columns, **self._joined([each for part in results for each in part])}, chunk.pads
        )

    def call(self, chunk: Chunk, request: Request) -> list[dict[str, Column]]:
        """What the function makes of each batch."""
        if self.rows:
            results = self._call_on_rows(chunk, request)
            return [self._from_rows(results[start:stop], chunk) for start, stop in pairwise(request.bounds)]
        made = []
        for index, start in enumerate(request.bounds[:-1]):
            batch = LazyBatch(chunk, request, index)
            try:
                made.append(self._from_batch(self.function(batch), batch, chunk))
            except BadRows as bad:
                raise bad.moved(range(start, len(request.rows))) from None
            except Exception as error:
                self._blame(error, batch.rows)
        return made

    def _call_on_rows(self, chunk: Chunk, request: Request) -> list[Any]:
        results, reasons, column = [], {}, None
        for index, row in enumerate(chunk.row_dicts(dict)):
            try:
                results.append(self.function(row))
            except RecordError as error:
                reasons[index], column = error.reason, error.column
            except Exception as error:
                self._blame(error, request.rows[index : index + 1])
        if reasons:
            raise BadRows(reasons, column)
        return results

    def _blame(self, error: Exception, rows: Rows) -> NoReturn:
        note = f"in {self.name}, on rows {np.array2string(rows, separator=', ', threshold=256)}"
        if isinstance(error, StopIteration):  # It would pass for the end of an epoch.
            raise TransformError(f"StopIteration {note}") from error
        error.add_note(note)
        raise error

    def _from_batch(self, result: Any, batch: LazyBatch, chunk: Chunk) -> dict[str, Column]:
        if isinstance(result, pa.RecordBatch | pa.Table):
            result = dict(zip(result.schema.names, result.columns))
        self._check_mapping(result)
        values = batch.changed() if result is batch else result
        return {name: self._column(name, value, batch, chunk) for name, value in values.items()}

    def _column(self, name: str, value: Any, batch: LazyBatch, chunk: Chunk) -> Column:
        if (
            isinstance(value, str | bytes | Mapping)
            or getattr(value, "ndim", 1) == 0
            or not hasattr(value, "__len__")
        ):
            raise TransformError(
                f"{self.name} must return a value for each row, but {name!r} is {value!r:.60}"
            )
        if len(value) != len(batch.rows):
            raise TransformError(f"{self.name} returned {len(value)} rows of {name!r} for {len(batch.rows)}")
        if not framework_of(value) or isinstance(value, np.ma.MaskedArray) or not is_numeric(as_numpy(value)):
            return _listed(name, value, chunk.columns.get(name) if value is batch.handed.get(name) else None)
        origin = next((source for source, handed in batch.handed.items() if handed is value), name)
        array = as_numpy(value)
        # A view of something else, such as a buffer that the function reuses, is not the batch's own.
        array = array if origin in batch.handed and value is batch.handed[origin] else array.copy()
        if batch.is_ragged(origin) and array.shape[:2] == batch.original(origin).shape[:2]:
            lengths = batch.lengths[origin]
            check_lengths(name, lengths, chunk.pads.get(name, DEFAULT_PAD))
            return Pieces([array], [lengths], chunk.pads.get(origin, DEFAULT_PAD))
        return Pieces([array])

    def _from_rows(self, results: list[Any], chunk: Chunk) -> dict[str, Column]:
        if set(map(type, results)) != {dict}:
            for result in results:
                self._check_mapping(result)
        names = dict.fromkeys(chain.from_iterable(results))
        uneven = sum(map(len, results)) < len(names) * len(results)
        if partial := [
            n for n in names if uneven and n in chunk.columns and not all(n in r for r in results)
        ]:
            raise TransformError(f"{self.name} returned {partial[0]!r} for some rows but not for others")
        return {
            name: _listed(name, [result.get(name) for result in results], chunk.columns.get(name), rows=True)
            for name in names
        }

    def _check_mapping(self, result: Any) -> None:
        if not isinstance(result, Mapping):
            raise TransformError(f"{self.name} must return a dict of columns, not {type(result).__name__}")

    def _joined(self, results: Sequence[dict[str, Column]]) -> dict[str, Column]:
        if any(result.keys() != results[0].keys() for result in results):
            kinds = sorted({tuple(result) for result in results})
            raise TransformError(
                f"{self.name} returned {list(kinds[0])} for one batch and {list(kinds[1])} for another"
            )
        return {name: _join(name, [result[name] for result in results]) for name in results[0]}


class Filter(Map):
    drops_rows = True

    def _from_batch(self, result: Any, batch: LazyBatch, chunk: Chunk) -> dict[str, Column]:
        return self._marks(result, len(batch.rows))

    def _from_rows(self, results: list[Any], chunk: Chunk) -> dict[str, Column]:
        return self._marks(results, len(results))

    def _marks(self, result: Any, count: int) -> dict[str, Column]:
        marks = as_numpy(result)
        if marks.shape != (count,) or (count and marks.dtype.kind != "b"):
            found = f"{marks.dtype} of shape {marks.shape}"
            raise TransformError(f"{self.name} must return a boolean for each of {count} rows, not {found}")
        return {KEEP: from_numpy(marks.astype(bool, copy=False))}


def marked(chunk: Chunk) -> Rows:
    """The indices of the rows that a Filter keeps."""
    return np.flatnonzero(to_numpy(to_arrow(KEEP, chunk.columns[KEEP]))[0])


def _listed(name: str, values: Any, before: Column | None, rows: bool = False) -> Column:
    """A sequence as a column. `before` is the column that it replaces, whose type it keeps if it can."""
    kind = None if before is None or isinstance(before, Pieces) else to_arrow(name, before[:0]).type
    if rows and kind is not None and numeric(plain_type(kind)) and _has_nulls(before) and _shows_type(values):
        same = with_nulls(values, plain_type(kind))
        if same is not None:
            return same
    try:
        array = from_values(
            name, values, stack=rows and kind is not None and pa.types.is_fixed_size_list(kind)
        )
    except UnsupportedTypeError:
        return Pieces([list(values)])  # Objects can go to a training loop, though not to a store.
    if kind is not None and numeric(plain_type(kind)) is None and array.type != kind:
        try:
            if (same := pa.array(values, kind)).to_pylist() == values:
                return same
        except (*CAST_ERRORS, ValueError, TypeError, OverflowError):
            pass
    return array


def _has_nulls(column: Any) -> bool:
    if not isinstance(column, pa.Array):
        return False
    return bool(column.null_count) or _has_nulls(getattr(column, "values", None))


def _shows_type(value: Any) -> bool:
    """Nulls alone do not: the function may give the other rows any type."""
    return any(map(_shows_type, value)) if type(value) is list else value is not None


def _join(name: str, parts: list[Any]) -> Column:
    if all(isinstance(part, Pieces) for part in parts) and len({part.lengths is None for part in parts}) == 1:
        lengths = parts[0].lengths and [part.lengths[0] for part in parts]
        return Pieces([part.values[0] for part in parts], lengths, parts[0].pad)
    return join_arrays(name, [to_arrow(name, part) for part in parts])
