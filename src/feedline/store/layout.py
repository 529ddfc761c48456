"""A schema's buffers, and the kernel ops that gather its columns from them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.types import Numeric, numeric
from feedline.kernels.gather import BITS, DIRECT, OFFSETS, OP_WORDS, PADDED, RUN, VALUES


def buffer_count(kind: pa.DataType) -> int:
    """Buffers are numbered as `Array.buffers()` lists them: a type's own, then its children's."""
    return int(
        kind.num_buffers + sum(buffer_count(kind.field(index).type) for index in range(kind.num_fields))
    )


def validity_buffers(types: Sequence[pa.DataType], first: int = 0) -> list[int]:
    found = []
    for kind in types:
        children = [kind.field(index).type for index in range(kind.num_fields)]
        found += [first, *validity_buffers(children, first + kind.num_buffers)]
        first += buffer_count(kind)
    return found


def buffers_with_nulls(data: pa.RecordBatch) -> list[int]:
    """The validity buffers that these rows, in plain types, need."""
    found, slot, waiting = [], 0, data.columns[::-1]
    while waiting:
        array = waiting.pop()
        if array.null_count:
            found.append(slot)
        slot += array.type.num_buffers
        if array.type.num_fields:
            waiting += array.flatten()[::-1] if is_.is_struct(array.type) else [array.flatten()]
    return found


@dataclass(slots=True)
class Node:
    """How to assemble an Arrow array from the output of ops."""

    kind: pa.DataType
    buffers: list[int | None] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)


@dataclass(slots=True)
class Program:
    """The ops for some columns. A column is in `dense`, `padded` or `arrow`, as its op or its Node."""

    names: Sequence[str]
    dense: list[tuple[str, int, Numeric, int]] = field(default_factory=list)
    padded: list[tuple[str, int, Numeric]] = field(default_factory=list)
    arrow: list[tuple[str, Node]] = field(default_factory=list)
    steps: list[tuple[int, ...]] = field(default_factory=list)
    """Each op's fields, up to RUN."""
    arrow_ops: list[int] = field(default_factory=list)
    runs: int = 0
    ops: np.ndarray = field(init=False)

    def add(self, kind: int, slot: int, parent: int, scale: int, width: int) -> int:
        if kind == VALUES and parent < 0:
            kind, scale, width = DIRECT, 1, scale * width
        self.steps.append((kind, slot, parent, scale, width, self.runs))
        self.runs += kind != DIRECT
        return len(self.steps) - 1


class Layout:
    def __init__(self, plain: pa.Schema, null_buffers: Collection[int]) -> None:
        self.null_buffers, self.buffer_count = set(null_buffers), 0
        self.columns: dict[str, tuple[pa.DataType, int]] = {}
        for column in plain:
            self.columns[column.name] = column.type, self.buffer_count
            self.buffer_count += buffer_count(column.type)
        self._programs: dict[tuple[tuple[str, ...] | None, bool], Program] = {}

    def program(self, columns: Sequence[str] | None, padded: bool) -> Program:
        key = None if columns is None else tuple(columns), padded
        if key not in self._programs:
            self._programs[key] = self._compile(list(self.columns if columns is None else columns), padded)
        return self._programs[key]

    def _compile(self, names: list[str], padded: bool) -> Program:
        program = Program(names)
        for name in names:
            kind, slot = self.columns[name]
            form, end = numeric(kind), slot + buffer_count(kind)
            simple = form and form.dtype.kind != "b" and self.null_buffers.isdisjoint(range(slot, end))
            if form and simple and not form.ragged:
                program.dense.append(
                    (name, program.add(VALUES, end - 1, -1, 1, form.item_bytes), form, form.item_bytes)
                )
            elif form and simple and padded and form.item_bytes:
                offsets = program.steps[program.add(OFFSETS, slot + 1, -1, 1, 8)][RUN]
                program.padded.append((name, program.add(PADDED, end - 1, offsets, 1, form.item_bytes), form))
            else:
                first = len(program.steps)
                program.arrow.append((name, self._node(program, kind, slot, -1, 1)))
                program.arrow_ops += range(first, len(program.steps))
        program.ops = np.zeros((len(program.steps), OP_WORDS), np.int64)
        program.ops[:, : RUN + 1] = np.reshape(program.steps, (-1, RUN + 1))
        return program

    def _node(self, program: Program, kind: pa.DataType, slot: int, parent: int, scale: int) -> Node:
        node = Node(kind)
        node.buffers.append(program.add(BITS, slot, parent, scale, 0) if slot in self.null_buffers else None)
        if is_.is_large_list(kind) or is_.is_large_string(kind) or is_.is_large_binary(kind):
            node.buffers.append(program.add(OFFSETS, slot + 1, parent, scale, 8))
            parent, scale = program.steps[-1][RUN], 1
            if not is_.is_large_list(kind):
                node.buffers.append(program.add(VALUES, slot + 2, parent, 1, 1))
        elif is_.is_fixed_size_list(kind):
            scale *= kind.list_size
        elif is_.is_boolean(kind):
            node.buffers.append(program.add(BITS, slot + 1, parent, scale, 0))
        elif not (is_.is_struct(kind) or is_.is_null(kind)):
            node.buffers.append(program.add(VALUES, slot + 1, parent, scale, kind.byte_width))
        slot += kind.num_buffers
        for index in range(kind.num_fields):
            node.children.append(self._node(program, kind.field(index).type, slot, parent, scale))
            slot += buffer_count(kind.field(index).type)
        return node
