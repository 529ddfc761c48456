"""Hugging Face datasets: the folder that `load_from_disk` reads, or the Hub's, which `load_dataset` reads."""

import json
import os
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.labels import classes_of, media_of
from feedline.batch.retype import conform
from feedline.batch.types import plain_type, type_name, unify_schemas
from feedline.errors import UnsupportedTypeError, UsageError
from feedline.exporters.job import Job, regroup
from feedline.exporters.parquet_file import parquet_schema, write_parquet
from feedline.exporters.shards import write_shards
from feedline.settings import parse_size
from feedline.source.partition import Plan

SUFFIXES = ()
SPLITS = True
_SPLIT = r"\w+(?:\.\w+)*"
_OURS = re.compile(
    rf"dataset_dict\.json|({_SPLIT}/)?(dataset_info\.json|state\.json|data-\d+-of-\d+\.arrow)"
    rf"|data/{_SPLIT}-\d+-of-\d+\.parquet"
)
_CARD = re.compile(
    r"---\nconfigs:\n- config_name: default\n  data_files:\n(  - split: .*\n    path: .*\n)+---\n"
)
_BATCH_BYTES = 4 << 20


def owns(folder: str, name: str) -> bool:
    if name == "README.md":  # Once somebody has written in it, it is theirs.
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as card:
            return bool(_CARD.fullmatch(card.read()))
    return bool(_OURS.fullmatch(name))


def export(job: Job, layout: str = "disk", split: str | None = None, shard_size: int | str = "500MB") -> int:
    if layout not in ("disk", "hub"):
        raise UsageError(f"the layout of huggingface must be 'disk' or 'hub', not {layout!r}")
    if split is not None and None not in job.splits:
        raise UsageError("split= names the one split of a dataset; a dict of splits has its own names")
    size = parse_size(shard_size, "shard_size")
    if layout == "disk" and split is None and None in job.splits:
        return _write_split(job, job.plan, None, size)
    splits = {name if name is not None else split or "train": plan for name, plan in job.splits.items()}
    for name in splits:
        if not (isinstance(name, str) and re.fullmatch(_SPLIT, name)) or name == "all":
            raise UsageError(
                f"{name!r} cannot name a split; use letters, digits and underscores, but not 'all'"
            )
    if layout == "hub":
        return _write_hub(job, splits, size)
    _write_json(os.path.join(job.result, "dataset_dict.json"), {"splits": list(splits)})
    return sum(_write_split(job, plan, name, size) for name, plan in splits.items())


def _write_split(job: Job, plan: Plan, name: str | None, size: int) -> int:
    schema, folder = _described(_held_schema(plan.schema)), f"{name}/" if name else ""
    shards = write_shards(
        job, plan, partial(_write_stream, schema), size, folder + "data-{:05}-of-{:05}.arrow"
    )
    info = dict.fromkeys(("citation", "description", "homepage", "license"), "")
    _write_json(f"{job.result}/{folder}dataset_info.json", {**info, "features": _features(schema)})
    state: dict[str, Any] = {
        "_data_files": [{"filename": os.path.basename(shard.path)} for shard in shards],
        "_fingerprint": os.urandom(8).hex(),  # It keys cached `map` results, so no two exports may share one.
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": name,
    }
    _write_json(f"{job.result}/{folder}state.json", state)
    return sum(shard.rows for shard in shards)


def _write_hub(job: Job, splits: dict[str, Plan], size: int) -> int:
    # `load_dataset` casts every split to the features of the first.
    joined = unify_schemas(
        [plan.schema for plan in splits.values()], [f"the split {name}" for name in splits]
    )
    for field in joined:
        own = [plan.schema.field(field.name) for plan in splits.values() if field.name in plan.schema.names]
        if len({str(classes) for classes in map(classes_of, own) if classes}) > 1:
            raise UsageError(f"the splits number the classes of {field.name!r} differently; give classes=")
    schema = _described(parquet_schema(_held_schema(joined), "snappy"))
    write, rows = partial(write_parquet, schema=schema, compression="snappy", most_bytes=size), 0
    card = "---\nconfigs:\n- config_name: default\n  data_files:\n"
    for name, plan in splits.items():
        shards = write_shards(job, plan, write, size, f"data/{name}-{{:05}}-of-{{:05}}.parquet")
        rows += sum(shard.rows for shard in shards)
        card += f"  - split: '{name}'\n    path: data/{name}-*\n"
    with open(os.path.join(job.result, "README.md"), "w", encoding="utf-8") as file:
        file.write(card + "---\n")
    return rows


def _write_stream(schema: pa.Schema, path: str, batches: Iterable[pa.RecordBatch]) -> int:
    rows = 0
    with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for group in regroup(batches, _BATCH_BYTES):
            for data in group:
                writer.write_batch(conform(data, schema))
                rows += len(data)
    return rows


def _write_json(path: str, content: Any) -> None:
    with open(path, "w", encoding="utf-8") as file:
        json.dump(content, file, indent=2)


def _held_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(_held_type(field.name, plain_type(field.type))) for field in schema])


def _held_type(name: str, kind: pa.DataType) -> pa.DataType:
    """Its usual types have 32-bit offsets, which is enough for batches of a few MB."""
    if is_.is_struct(kind):
        return pa.struct([(field.name, _held_type(name, field.type)) for field in kind])
    if is_.is_nested(kind):
        return pa.list_(_held_type(name, kind.value_type), getattr(kind, "list_size", -1))
    if is_.is_interval(kind) or is_.is_decimal32(kind) or is_.is_decimal64(kind):
        raise UnsupportedTypeError(f"column {name!r} has {type_name(kind)}, which Hugging Face cannot hold")
    if is_.is_large_binary(kind) or is_.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.string() if is_.is_large_string(kind) else kind


def _described(schema: pa.Schema) -> pa.Schema:
    return schema.with_metadata({"huggingface": json.dumps({"info": {"features": _features(schema)}})})


def _features(schema: pa.Schema) -> dict[str, Any]:
    def describe(field: pa.Field) -> Any:
        if (names := classes_of(field)) and field.type == pa.int64():
            return {"names": names, "_type": "ClassLabel"}
        return media_of(field) or _feature(field.type)

    return {field.name: describe(field) for field in schema}


def _feature(kind: pa.DataType) -> dict[str, Any]:
    if is_.is_struct(kind):
        return {field.name: _feature(field.type) for field in kind}
    if is_.is_nested(kind):
        length = {"length": kind.list_size} if is_.is_fixed_size_list(kind) else {}
        list_type = "LargeList" if is_.is_large_list(kind) else "List"
        return {"feature": _feature(kind.value_type), **length, "_type": list_type}
    names = {"halffloat": "float16", "float": "float32", "double": "float64"}
    names |= {"date32[day]": "date32", "date64[ms]": "date64"}
    return {"dtype": names.get(str(kind), str(kind)), "_type": "Value"}
