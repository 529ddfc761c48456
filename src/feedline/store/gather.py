"""A Request, answered from mapped shards: two kernel calls at most, whatever the columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.chunk import Chunk, Request
from feedline.batch.merge import merge
from feedline.batch.padding import DEFAULT_PAD, Pad, plan_padding
from feedline.errors import CorruptStoreError
from feedline.kernels.gather import (
    BITS,
    DIRECT,
    DONE,
    KIND,
    OFFSETS,
    OUT,
    RUN,
    UNMAPPED,
    WIDTH,
    place,
    resolve,
)
from feedline.store import mapped as mapping
from feedline.store.layout import Layout, Node, Program
from feedline.store.mapped import ShardTable

_NO_TOTALS = np.empty(0, np.int64)


def gather(
    table: ShardTable, layout: Layout, pads: Mapping[str, Pad], request: Request, announce: bool = False
) -> Chunk:
    """With `announce`, the disk is asked for all rows before the first is waited for."""
    program, rows = layout.program(request.columns, request.padded), request.rows
    count, ops = len(rows), program.ops.copy()
    columns: dict[str, Any] = dict.fromkeys(program.names)
    for name, op, form, width in program.dense:
        buffer = pa.allocate_buffer(count * width)
        ops[op, OUT], columns[name] = buffer.address, np.ndarray((count, *form.shape), form.dtype, buffer)
    outputs: dict[int, pa.Buffer] = {}
    for op in program.arrow_ops:
        if program.steps[op][KIND] == DIRECT:
            outputs[op] = pa.allocate_buffer(count * program.steps[op][WIDTH])
            ops[op, OUT] = outputs[op].address
    runs = np.empty((program.runs + 1, 2, count), np.int64)
    totals = np.empty(program.runs, np.int64) if program.runs else _NO_TOTALS

    mapped = table.mapped  # Held to the end, because it keeps the shards mapped.
    status = resolve(rows, table.pointer, mapped.pointer, table.count, ops, runs, totals, int(announce))
    if status == UNMAPPED:
        owners = table.shards_of(rows)
        needed = np.unique(owners)
        if len(needed) > mapping.MOST_MAPPED // 4:
            halves = (owners >= needed[len(needed) // 2]).astype(np.int64)
            return merge(request, halves, lambda _, part: gather(table, layout, pads, part, announce))
        mapped = table.map(needed)
        status = resolve(rows, table.pointer, mapped.pointer, table.count, ops, runs, totals, int(announce))
    if status != DONE:
        shard = mapped.shards[int(table.shards_of(rows[status]))]
        raise CorruptStoreError(
            shard.name, f"row {rows[status]} does not match its checksum; `feedline verify` says more"
        )
    if not program.runs and not program.arrow:
        return Chunk(columns, pads)

    room = np.empty((program.runs, count), np.int64)
    for name, op, form in program.padded:
        run, pad = program.steps[op][RUN], request.pads.get(name) or pads.get(name, DEFAULT_PAD)
        lengths = runs[run, 1].copy()
        if pad.length is not None and count and lengths.max() > pad.length:
            return gather(table, layout, pads, request.but(padded=False))  # Whoever pads it will say so.
        columns[name] = plan_padding(name, form, pad, lengths, request.bounds, ops[op], room[run])
    _allocate_runs(program, ops, totals.tolist(), outputs)
    place(ops, runs, room)
    for name, node in program.arrow:
        columns[name] = _assemble(node, count, outputs)
    return Chunk(columns, pads)


def _allocate_runs(program: Program, ops: Rows, items: list[int], outputs: dict[int, pa.Buffer]) -> None:
    for op in program.arrow_ops:
        kind, _, _, _, width, run = program.steps[op]
        if kind != DIRECT:
            size = (items[run] + 7) // 8 if kind == BITS else (items[run] + (kind == OFFSETS)) * width
            outputs[op] = pa.allocate_buffer(size)
            ops[op, OUT] = outputs[op].address


def _assemble(node: Node, count: int, outputs: dict[int, pa.Buffer]) -> pa.Array:
    buffers = [None if op is None else outputs[op] for op in node.buffers]
    items = count * getattr(node.kind, "list_size", 1)
    if pa.types.is_large_list(node.kind):
        items = int(np.frombuffer(buffers[1], np.int64)[count])  # type: ignore[arg-type]
    children = [_assemble(child, items, outputs) for child in node.children]
    return pa.Array.from_buffers(node.kind, count, buffers, children=children)
