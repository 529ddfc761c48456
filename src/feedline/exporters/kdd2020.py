"""The HDF5 layout of the KDD Cup 2020 region features: five groups, with a compressed chunk for each row."""

from functools import partial

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import from_numpy, to_numpy
from feedline.batch.layouts import KDD_COLUMNS, KDD_NUMBERS, KDD_OTHERS, KDD_QUERIES, KDD_TENSORS
from feedline.batch.padding import Pad
from feedline.batch.retype import to_plain
from feedline.batch.types import check_columns, numeric, plain_type, tensor_type
from feedline.errors import BadRows, UsageError
from feedline.exporters.dense import lengths_of
from feedline.exporters.faults import Faults, Mask, rows_with
from feedline.exporters.hdf5_file import Target, check_text, write_hdf5
from feedline.exporters.job import Job
from feedline.source.casting import Cast
from feedline.source.partition import Block, Reject


def export(job: Job, max_boxes: int | None, integers: str) -> int:
    schema = job.plan.schema
    check_columns(KDD_COLUMNS, schema.names)
    if others := [name for name in schema.names if name not in KDD_COLUMNS]:
        raise UsageError(f"the layout kdd2020 has no place for {others[0]!r}; leave it out with .select")
    if integers not in ("int32", "int64"):
        raise UsageError(f"integers must be 'int32' or 'int64', not {integers!r}")
    if max_boxes is None:
        max_boxes = max(Pad.of(schema.field(name)).length or 0 for name in KDD_TENSORS) or 128
    if not isinstance(max_boxes, int | np.integer) or max_boxes < 1:
        raise UsageError(f"max_boxes must be a positive whole number, not {max_boxes!r}")
    whole, form = pa.type_for_alias(integers), numeric(plain_type(schema.field("features").type))
    width = form.shape[-1] if form and form.shape else 2048
    items = {"boxes": tensor_type(pa.float32(), [4]), "features": tensor_type(pa.float32(), [width])}
    types = {name: pa.large_list(item) for name, item in {**items, "class_labels": whole}.items()}
    targets = [
        Target(KDD_TENSORS[name], kind, int(max_boxes), single_rows=True) for name, kind in types.items()
    ]
    targets.append(Target(KDD_QUERIES, pa.large_string(), single_rows=True))
    targets.append(Target(KDD_OTHERS, tensor_type(whole, [len(KDD_NUMBERS)]), single_rows=True))
    types |= {"query": pa.large_string()} | dict.fromkeys(KDD_NUMBERS, whole)
    cast = Cast(types)
    cast.schema(schema)
    return write_hdf5(job.result, targets, job.results(partial(_prepare, cast, max_boxes)), {})


def _prepare(cast: Cast, max_boxes: int, block: Block, reject: Reject) -> pa.RecordBatch:
    while True:
        faults, columns = Faults(), {}
        for name in KDD_COLUMNS:
            array = to_plain(block.data[name])
            faults.add_nulls(name, array, "HDF5")
            try:
                columns[name] = cast.change(name, array)
            except BadRows as bad:
                faults.add_raised(bad)
            if name in ("boxes", "features"):
                reason = f"found a number that float32 cannot hold; round it with .cast({{{name!r}: ...}})"
                faults.add(name, rows_with(array, _not_float32), reason)
        if "query" in columns:
            check_text("query", columns["query"], faults)
        _check_counts(columns, max_boxes, faults)
        if not faults.found:
            break
        block = faults.reject(block, reject)
    others = from_numpy(np.column_stack([to_numpy(columns[name])[0] for name in KDD_NUMBERS]))
    arrays = [*(columns[name] for name in KDD_TENSORS), columns["query"], others]
    return pa.record_batch(arrays, [*KDD_TENSORS, "query", "others"])


def _not_float32(array: pa.Array) -> Mask | None:
    if not (pa.types.is_float64(array.type) or pa.types.is_integer(array.type)):
        return None
    values = to_numpy(array)[0]
    with np.errstate(over="ignore"):
        changed: Mask = (values.astype(np.float32) != values) & (values == values)
    return changed


def _check_counts(columns: dict[str, pa.Array], max_boxes: int, faults: Faults) -> None:
    """Only `num_boxes` tells boxes from padding, so it must be right."""
    if "num_boxes" not in columns:
        return
    counts, reason = to_numpy(columns["num_boxes"])[0], "expected {} items, as num_boxes says, found {}"
    limit = f"expected at most {max_boxes} boxes, found {{}}; raise the limit with max_boxes="
    faults.add("num_boxes", counts > max_boxes, lambda row: limit.format(counts[row]))
    for name in filter(columns.__contains__, KDD_TENSORS):
        found = lengths_of(columns[name])

        faults.add(name, found != counts, lambda row, found=found: reason.format(counts[row], found[row]))  # type: ignore[misc]
