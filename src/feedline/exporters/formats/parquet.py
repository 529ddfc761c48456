"""Parquet: one file if the name ends so, and otherwise a folder of shards."""

import re
from functools import partial

from feedline.errors import UsageError
from feedline.exporters.job import Job
from feedline.exporters.parquet_file import parquet_schema, write_parquet
from feedline.exporters.shards import write_shards
from feedline.settings import parse_size

SUFFIXES = (".parquet", ".parq", ".pq")


def owns(folder: str, name: str) -> bool:
    return bool(re.fullmatch(r"part-\d+-of-\d+\.parquet", name))


def export(job: Job, compression: str = "snappy", shard_size: int | str | None = None) -> int:
    schema = parquet_schema(job.plan.schema, compression)
    write = partial(write_parquet, schema=schema, compression=compression)
    if job.is_folder:
        size = parse_size("500MB" if shard_size is None else shard_size, "shard_size")
        write = partial(write, most_bytes=size)
        return sum(
            shard.rows for shard in write_shards(job, job.plan, write, size, "part-{:05}-of-{:05}.parquet")
        )
    if shard_size is not None:
        raise UsageError("a name that ends in .parquet is one file; name a folder to use shard_size")
    return write(job.result, job.results())
