"""`fl.write`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import xxhash

from feedline.batch.categories import remember, with_room
from feedline.batch.types import plain_schema, plain_type, type_name, unify
from feedline.dataset import stored
from feedline.errors import (
    DataError,
    DestinationError,
    FeedlineError,
    StorageError,
    UnreachableError,
    UsageError,
)
from feedline.extras import require
from feedline.settings import parse_size, thread_count
from feedline.source.base import Source
from feedline.source.files import PathLike
from feedline.source.memory import as_source
from feedline.source.partition import Engine, Partition, Plan, WrongGuess
from feedline.source.progress import progress_bar
from feedline.source.run import Threads, check_inputs, group, planning_on, rejecter, run_plan
from feedline.store.layout import validity_buffers
from feedline.store.local import is_store, read_manifest
from feedline.store.manifest import Entry, Manifest
from feedline.store.staging import INTENT, Staging, stage
from feedline.store.storage import UNFINISHED, Folder, Options, Storage, storage_at
from feedline.write.joining import join_small
from feedline.write.sharing import shared
from feedline.write.task import Result, Task

SHARD_BYTES = 256_000_000
_NAMED_INPUTS = 100
_UPLOADS = 6


def write(
    data: Any,
    path: PathLike,
    mode: Literal["create", "overwrite", "append"] = "create",
    on_error: Literal["raise", "skip"] = "raise",
    shard_size: int | str | None = None,
    engine: Any = None,
    progress: bool = False,
    compression: Literal["zstd"] | None = None,
    storage_options: Options | None = None,
    working_dir: PathLike | None = None,
) -> stored.Store:
    """Convert `data` to a store: in parallel, in order, in bounded memory, and published all at once.

    With `"create"`, a store made from the very same inputs and recipe is returned as it is, and any other is
    refused. A run that is interrupted resumes. `on_error="skip"` lists bad records in `dataset.rejects`.
    Shards hold up to `shard_size` bytes: by default 256 MB, or less for small inputs so that all cores work.
    `path` may be the URL of a bucket. Shards are then made in `working_dir`, or the temporary folder.
    `engine` may be a SparkSession, whose executors then read, transform and write.
    """
    if mode not in ("create", "overwrite", "append"):
        raise UsageError(f"mode must be 'create', 'overwrite' or 'append', not {mode!r}")
    if compression not in (None, "zstd"):
        raise UsageError(f"the compression of a store must be 'zstd' or None, not {compression!r}")
    rejecter(on_error, [])
    shard_bytes = None if shard_size is None else parse_size(shard_size, "shard_size")
    storage = storage_at(path, storage_options)
    working_dir = None if working_dir is None else os.fspath(working_dir)
    job = _Job(as_source(data), storage, mode, on_error, shard_bytes, progress, compression, working_dir)
    job.engine = None if engine is None else _cluster(engine)
    # A finished store is checked without the lock, so that it may be read-only or shared by many ranks.
    if mode == "create" and is_store(storage) and not (storage.has(UNFINISHED) or storage.size(INTENT)):
        job.check_is_same(read_manifest(storage))
    else:
        try:
            with stage(storage) as staging:
                job.run(staging)
        except OSError as error:
            if isinstance(error, FeedlineError) or error.errno is None:
                raise
            raise StorageError(error.errno, f"cannot write {storage.path}: {error}") from error
    return stored.open(storage)


def _cluster(spark: Any) -> Engine:
    require("pyspark", "spark")
    from feedline.spark.cluster import Cluster

    return Cluster(spark)


@dataclass
class _Job:
    source: Source
    storage: Storage
    mode: str
    on_error: str
    shard_bytes: int | None
    progress: bool
    compression: str | None
    working_dir: str | None
    engine: Engine | None = None

    def run(self, staging: Staging) -> None:
        try:
            old = read_manifest(self.storage) if self.mode != "overwrite" and is_store(self.storage) else None
            if old and self.mode == "create":
                self.check_is_same(old)
                staging.tidy(old)
                return
            try:
                manifest = self._convert(self._plan(exact=False), False, old, staging)
            except WrongGuess:
                manifest = None
            manifest = manifest or self._convert(self._plan(exact=True), True, old, staging)
            if old and staging.was_interrupted_after_publishing() and _repeats_last_write(manifest):
                staging.tidy(old)
            else:
                staging.publish(manifest)
        except BaseException as error:
            # Finished work is kept for a rerun, unless the input or the call is at fault.
            at_fault = isinstance(error, FeedlineError) and not isinstance(error, StorageError)
            if at_fault or not (isinstance(error, UnreachableError) or staging.has_finished_tasks()):
                staging.abandon()
            raise

    def _plan(self, exact: bool) -> Plan:
        with planning_on(self.engine):
            return self.source.plan(exact)

    def _tasks(self, plan: Plan) -> dict[int, Partition]:
        # The size follows from the data alone, so that every machine makes the same store.
        total = sum(partition.size for partition in plan.partitions)
        return group(plan.partitions, self.shard_bytes or _default_size(total))

    def _results(self, engine: Engine, task: Task, plan: Plan) -> tuple[list[Result], list[Entry]]:
        tasks, results = self._tasks(plan), []
        with progress_bar("converting", sum(each.size for each in tasks.values()), self.progress) as advance:
            for number, result in engine.run(task, tasks):
                results.append(result)
                advance(tasks[number].size)
        shards = [shard for result in results for shard in result.shards]
        if plan.engine:  # Joining copies rows again, so unless a size is asked it is content with less.
            size = self.shard_bytes or _default_size(sum(each.expanded or each.bytes for each in shards)) // 2
            shards = join_small(engine, task, shards, size)
        return results, shards

    def _convert(self, plan: Plan, exact: bool, old: Manifest | None, staging: Staging) -> Manifest:
        if not len(plan.schema):
            raise DataError("there is nothing to write: the input has no columns")
        plain_schema(plan.schema)
        if old:
            _check_can_append(old.schema, plan.schema, exact)
        before = old or Manifest(plan.schema)
        plain = plain_schema(before.schema)
        shard_bytes = self.shard_bytes or SHARD_BYTES
        task = Task(
            self.storage,
            plain,
            shard_bytes,
            self.on_error,
            len(before.writes),
            plan.recipe,
            self.compression,
            self.working_dir,
        )
        # Spare threads keep the cores busy while others wait for the disk or the network.
        spare = 0 if self.source.calls_python else 1 if isinstance(self.storage, Folder) else _UPLOADS
        if cluster := plan.engine or self.engine:
            with shared(cluster, task, plan.files) as checked:
                results, shards = self._results(cluster, checked, plan)
        else:
            results, shards = self._results(Threads(thread_count() + spare), task, plan)
        check_inputs(plan)

        used = {buffer for result in results for buffer in result.used_buffers}
        categories = [result.categories for result in results if result.shards]
        schema = before.schema if old else remember(plan.schema, next(filter(None, categories), {}))
        note = {
            "append": self.mode == "append",
            "shards": len(shards),
            "inputs": [file.path for file in plan.files[:_NAMED_INPUTS]],
            "input_count": len(plan.files),
            "recipe": plan.recipe,
            "exact_plan": exact,
            "digest": self._digest(plan, (result.fingerprint for result in results)),
        }
        return Manifest(
            with_room(schema, categories),
            before.shards + shards,
            sorted(used.intersection(validity_buffers(plain.types)).union(before.null_buffers)),
            before.rejects + [entry for result in results for entry in result.rejects],
            [*before.writes, note],
            sorted({*before.requires, *filter(None, [self.compression])}),
        )

    def _digest(self, plan: Plan, fingerprints: Iterable[str | None]) -> str | None:
        known = [plan.fingerprint] if plan.fingerprint else list(fingerprints)
        if plan.recipe is None or None in known:
            return None
        facts = repr([known, plan.recipe, self.shard_bytes, self.compression]).encode()
        return xxhash.xxh3_128_hexdigest(facts + plan.schema.serialize().to_pybytes())

    def _fingerprints(self, plan: Plan) -> Iterator[str | None]:
        for _, fingerprint in (plan.engine or self.engine or Threads()).run(_fingerprint, self._tasks(plan)):
            yield fingerprint

    def check_is_same(self, old: Manifest) -> None:
        def differs(plan: Plan) -> bool:
            return bool(
                plan.recipe is None or self._digest(plan, self._fingerprints(plan)) != old.writes[0]["digest"]
            )

        if len(old.writes) != 1:
            reason = "rows have been appended to it"
        elif old.writes[0]["digest"] is None:
            reason = "its recipe is not known (a function or DataFrame needs a version= for that)"
        elif old.rejects and self.on_error != "skip":
            reason = "it was made by skipping bad records"
        elif (
            differs(self._plan(exact=True)) if old.writes[0]["exact_plan"] else run_plan(self.source, differs)
        ):
            reason = "it was made from other inputs, or in another way"
        else:
            return
        raise DestinationError(
            f"{self.storage.path} exists, and {reason}; replace it with mode='overwrite' or --overwrite"
        )


def _default_size(total: int) -> int:
    """Enough tasks to share among many cores, but few enough that syncing each shard costs little."""
    return min(max(total // 64, min(total // 12, 32 << 20), 8 << 20), SHARD_BYTES)


def _fingerprint(_: int, partition: Partition) -> str | None:
    return partition.fingerprint()


def _repeats_last_write(manifest: Manifest) -> bool:
    """Whether the newest append made the same shards as an append just before it."""
    before, count = (note["shards"] for note in manifest.writes[-2:])
    sums = [shard.checksum for shard in manifest.shards[len(manifest.shards) - before - count :]]
    return bool(manifest.writes[-2]["append"] and before == count and sums[:count] == sums[count:])


def _check_can_append(stored: pa.Schema, new: pa.Schema, exact: bool) -> None:
    problems = [f"the store has no column {name!r}" for name in new.names if name not in stored.names]
    for field in stored:
        if field.name not in new.names:
            problems.append(f"the new rows have no column {field.name!r}")
            continue
        held, given = plain_type(field.type), plain_type(new.field(field.name).type)
        # Whole numbers are checked one by one as they are written.
        if unify(held, given) != held and not (pa.types.is_integer(held) and pa.types.is_integer(given)):
            kinds = f"{type_name(held)} in the store but {type_name(given)} in the new rows"
            problems.append(f"column {field.name!r} is {kinds} (declare its type, or use .cast)")
    if problems:
        raise DataError("cannot append: " + "; ".join(problems)) if exact else WrongGuess()
