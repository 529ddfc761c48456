"""The two `.map` transforms of a codec."""

from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import from_numpy, from_offsets, items_of, to_numpy
from feedline.batch.batch import Batch
from feedline.batch.types import plain_type, tensor_type, type_name
from feedline.errors import BadRows, UnsupportedTypeError, UsageError
from feedline.grammar.encoding import Steps, fill_dense, new_dense, rows_at_once, step_types, to_steps
from feedline.grammar.machine import Machine
from feedline.source.partition import PARTITION_BYTES
from feedline.source.transform import Transform, arrow_column

_COLUMNS = ("steps", "allowed")
_MADE_BY = b"feedline.grammar"


def _compact_fields(machine: Machine) -> list[pa.Field]:
    return [
        pa.field(name, pa.large_list(pa.from_numpy_dtype(dtype)), metadata={_MADE_BY: machine.digest})
        for name, dtype in zip(_COLUMNS, step_types(machine))
    ]


class Compact(Transform):
    """Adds `steps`, the column chosen at each step, and `allowed`, its mask as one bit an alternative."""

    def __init__(self, machine: Machine, column: str) -> None:
        self.machine, self.column, self.inputs = machine, column, [column]
        self.block_rows = 8 * rows_at_once(machine)
        if (own := machine.constraints).version is not None:
            settings = [machine.max_steps, machine.spaces, own.version, own.skip_forced, own.option]
            self.recipe = [column, machine.digest, *settings]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        kind = schema.field(self.column).type
        if plain_type(kind) != pa.large_string():
            raise UnsupportedTypeError(f"column {self.column!r} must be text, but is {type_name(kind)}")
        return _compact_fields(self.machine)

    def __call__(self, batch: Batch) -> dict[str, Any]:
        try:
            ends, *values = to_steps(self.machine, arrow_column(batch, self.column).cast(pa.large_string()))
        except BadRows as bad:
            raise BadRows(bad.reasons, self.column) from None
        return {name: from_offsets(ends, from_numpy(items)) for name, items in zip(_COLUMNS, values)}


class Expand(Transform):
    """Replaces `steps` and `allowed` with `x` and `masks`."""

    inputs = drops = _COLUMNS

    def __init__(self, machine: Machine) -> None:
        self.machine, self.recipe = machine, [machine.digest, machine.max_steps]
        self.block_rows = max(1, PARTITION_BYTES // (2 * machine.max_steps * machine.width))

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        for own in _compact_fields(self.machine):
            found = schema.field(own.name)
            digest = (found.metadata or {}).get(_MADE_BY, own.metadata[_MADE_BY])
            if digest != own.metadata[_MADE_BY] or plain_type(found.type) != own.type:
                raise UsageError(f"column {own.name!r} was not made by compact with this codec's grammar")
        kind = tensor_type(pa.int8(), (self.machine.max_steps, self.machine.width))
        return [pa.field("x", kind), pa.field("masks", kind)]

    def __call__(self, batch: Batch) -> dict[str, Any]:
        (ends, columns), (other_ends, allowed) = (items_of(arrow_column(batch, name)) for name in _COLUMNS)
        if len(uneven := np.flatnonzero(ends != other_ends)):
            raise BadRows({int(uneven[0]) - 1: "steps and allowed differ in length"}, "allowed")
        if not (lengths := np.diff(ends)).all() and not self.machine.constraints.skip_forced:
            raise BadRows({int(lengths.argmin()): "the row has no steps"}, "steps")
        x, masks = new_dense(self.machine, len(lengths))
        fill_dense(self.machine, Steps(ends, to_numpy(columns)[0], to_numpy(allowed)[0]), x, masks)
        return {"x": x, "masks": masks}
