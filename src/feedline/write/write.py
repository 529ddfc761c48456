"""`fl.write`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import xxhash

from feedline.batch.categories import remember
from feedline.batch.types import plain_schema, plain_type, type_name, unify
from feedline.dataset.stored import Stored
from feedline.errors import DataError, DestinationError, FeedlineError, StorageError, UsageError
from feedline.settings import parse_size, thread_count
from feedline.source.base import Source
from feedline.source.files import PathLike
from feedline.source.memory import as_source
from feedline.source.partition import Partition, Plan, WrongGuess
from feedline.source.progress import progress_bar
from feedline.source.run import Threads, check_inputs, group, rejecter, run_plan
from feedline.store.layout import validity_buffers
from feedline.store.local import UNFINISHED, is_store, read_manifest
from feedline.store.manifest import Manifest
from feedline.store.staging import Staging
from feedline.write.task import Result, Task

SHARD_BYTES = 256_000_000
_NAMED_INPUTS = 100


def write(
    data: Any,
    path: PathLike,
    mode: Literal["create", "overwrite", "append"] = "create",
    on_error: Literal["raise", "skip"] = "raise",
    shard_size: int | str | None = None,
    progress: bool = False,
) -> Stored:
    """Convert `data` to a store: in parallel, in order, in bounded memory, and published all at once.

    With `"create"`, a store made from the very same inputs and recipe is returned as it is, and any other is
    refused. A run that is interrupted resumes. `on_error="skip"` lists bad records in `dataset.rejects`.
    Shards hold up to `shard_size` bytes: by default 256 MB, or less for small inputs so that all cores work.
    """
    if mode not in ("create", "overwrite", "append"):
        raise UsageError(f"mode must be 'create', 'overwrite' or 'append', not {mode!r}")
    rejecter(on_error, [])
    shard_bytes = None if shard_size is None else parse_size(shard_size, "shard_size")
    path = os.path.abspath(os.path.expanduser(path))
    job = _Job(as_source(data), path, mode, on_error, shard_bytes, progress)
    # A finished store is checked without the lock, so that it may be read-only or shared by many ranks.
    if mode == "create" and is_store(path) and not os.path.exists(os.path.join(path, UNFINISHED)):
        job.check_is_same(read_manifest(path))
    else:
        try:
            with Staging(path) as staging:
                job.run(staging)
        except OSError as error:
            if isinstance(error, FeedlineError) or error.errno is None:
                raise
            raise StorageError(error.errno, f"cannot write {path}: {error}") from error
    return Stored(path)


@dataclass
class _Job:
    source: Source
    path: str
    mode: str
    on_error: str
    shard_bytes: int | None
    progress: bool

    def run(self, staging: Staging) -> None:
        try:
            old = read_manifest(self.path) if self.mode != "overwrite" and is_store(self.path) else None
            if old and self.mode == "create":
                self.check_is_same(old)
                staging.tidy(old)
                return
            try:
                manifest = self._convert(self.source.plan(exact=False), False, old, staging)
            except WrongGuess:
                manifest = None
            manifest = manifest or self._convert(self.source.plan(exact=True), True, old, staging)
            if old and staging.was_interrupted_after_publishing() and _repeats_last_write(manifest):
                staging.tidy(old)
            else:
                staging.publish(manifest)
        except BaseException as error:
            # Finished work is kept for a rerun, unless the input or the call is at fault.
            at_fault = isinstance(error, FeedlineError) and not isinstance(error, StorageError)
            if at_fault or not any(name.endswith(".json") for name in _listing(staging.work)):
                staging.abandon()
            raise

    def _tasks(self, plan: Plan) -> dict[int, Partition]:
        # The size follows from the data alone, so that every machine makes the same store.
        total = sum(partition.size for partition in plan.partitions)
        return group(plan.partitions, self.shard_bytes or min(max(total // 64, 8 << 20), SHARD_BYTES))

    def _convert(self, plan: Plan, exact: bool, old: Manifest | None, staging: Staging) -> Manifest:
        if not len(plan.schema):
            raise DataError("there is nothing to write: the input has no columns")
        plain_schema(plan.schema)
        if old:
            _check_can_append(old.schema, plan.schema, exact)
        before = old or Manifest(plan.schema)
        plain, tasks = plain_schema(before.schema), self._tasks(plan)
        shard_bytes = self.shard_bytes or SHARD_BYTES
        task = Task(staging.work, plain, shard_bytes, self.on_error, len(before.writes), plan.recipe)
        # A spare thread keeps the cores busy while another waits for the disk.
        engine = plan.engine or Threads(thread_count() + (not self.source.calls_python))
        results: list[Result] = []
        with progress_bar("converting", sum(each.size for each in tasks.values()), self.progress) as advance:
            for number, result in engine.run(task, tasks):
                results.append(result)
                advance(tasks[number].size)
        check_inputs(plan)

        used = {buffer for result in results for buffer in result.used_buffers}
        categories = next((result.categories for result in results if result.categories), {})
        shards = [shard for result in results for shard in result.shards]
        note = {
            "shards": len(shards),
            "inputs": [file.path for file in plan.files[:_NAMED_INPUTS]],
            "input_count": len(plan.files),
            "recipe": plan.recipe,
            "exact_plan": exact,
            "digest": self._digest(plan, (result.fingerprint for result in results)),
        }
        return Manifest(
            before.schema if old else remember(plan.schema, categories),
            before.shards + shards,
            sorted(used.intersection(validity_buffers(plain.types)).union(before.null_buffers)),
            before.rejects + [entry for result in results for entry in result.rejects],
            [*before.writes, note],
        )

    def _digest(self, plan: Plan, fingerprints: Iterable[str | None]) -> str | None:
        if plan.recipe is None or None in (known := list(fingerprints)):
            return None
        facts = repr([known, plan.recipe, self.shard_bytes]).encode()
        return xxhash.xxh3_128_hexdigest(facts + plan.schema.serialize().to_pybytes())

    def check_is_same(self, old: Manifest) -> None:
        def differs(plan: Plan) -> bool:
            engine = plan.engine or Threads()
            fingerprints = (fingerprint for _, fingerprint in engine.run(_fingerprint, self._tasks(plan)))
            return bool(self._digest(plan, fingerprints) != old.writes[0]["digest"])

        if len(old.writes) != 1:
            reason = "rows have been appended to it"
        elif old.writes[0]["digest"] is None:
            reason = "its recipe is not known (a function or DataFrame needs a version= for that)"
        elif old.rejects and self.on_error != "skip":
            reason = "it was made by skipping bad records"
        elif (
            differs(self.source.plan(exact=True))
            if old.writes[0]["exact_plan"]
            else run_plan(self.source, differs)
        ):
            reason = "it was made from other inputs, or in another way"
        else:
            return
        raise DestinationError(
            f"{self.path} exists, and {reason}; replace it with mode='overwrite' or --overwrite"
        )


def _fingerprint(_: int, partition: Partition) -> str | None:
    return partition.fingerprint()


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _repeats_last_write(manifest: Manifest) -> bool:
    """Whether the newest write made the same shards as the one before it."""
    before, count = (note["shards"] for note in manifest.writes[-2:])
    sums = [shard.checksum for shard in manifest.shards[len(manifest.shards) - before - count :]]
    return bool(before == count and sums[:count] == sums[count:])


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
