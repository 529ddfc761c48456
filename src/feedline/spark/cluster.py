"""A SparkSession's executors, as an Engine."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

from pyspark import inheritable_thread_target

from feedline.errors import UsageError
from feedline.source.partition import Partition
from feedline.source.run import Run, in_order
from feedline.spark.shipping import Failure, Job, Packer, Shipment, dumps, results_of

Wave = tuple[list[int], Callable[[], list[tuple[int, bytes]]]]
"""The numbers of some partitions, and a call that runs them as one Spark job."""

_WAVE_BYTES = 64 << 20
"""Partitions that hold their rows pass through the driver's JVM, this much at a time."""
_SETTLE_SECONDS = 10


def check_session(spark: Any) -> None:
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise UsageError("Spark Connect cannot run chosen partitions; use a classic SparkSession")
    if not hasattr(spark, "sparkContext"):
        raise UsageError(f"expected a SparkSession, not {type(spark).__name__}")
    if spark.sparkContext._jsc is None:
        raise UsageError(
            "the SparkSession has been stopped; keep it until the rows are read, or write a store first"
        )


class Cluster:
    def __init__(self, spark: Any) -> None:
        check_session(spark)
        self.spark, self.context = spark, spark.sparkContext
        self.is_local = self.context.master.partition("[")[0] == "local"

    def run[T](
        self, job: Callable[[int, Partition], T], partitions: Mapping[int, Partition]
    ) -> Iterator[tuple[int, T]]:
        """Partitions run in waves that overlap, so a bad record stops the run early and no core idles."""
        if not partitions:
            return
        check_session(self.spark)
        tag, failed = f"feedline-{uuid.uuid4().hex}", threading.Event()

        @inheritable_thread_target(self.spark)
        def launch(wave: Wave) -> list[tuple[int, Any]]:
            if failed.is_set():
                return []
            self.context.addJobTag(tag)
            try:
                results = results_of(wave[1](), self.is_local)
            except Exception as error:
                results = [Failure(error)] * len(wave[0])
            if any(isinstance(result, Failure) for result in results):
                failed.set()
            return list(zip(wave[0], results, strict=True))

        finished = False
        with ExitStack() as stack:
            scratch = partial(TemporaryDirectory, prefix="feedline-", ignore_cleanup_errors=True)
            folder = stack.enter_context(scratch()) if self.is_local else None
            waves = in_order((partial(launch, wave) for wave in self.waves(job, partitions, folder)), 2)
            stack.callback(waves.close)  # type: ignore[attr-defined]
            try:
                for results in waves:
                    for number, result in results:
                        if isinstance(result, Failure):
                            raise result.error
                        yield number, result
                finished = True
            finally:
                if not finished:
                    failed.set()
                    self.context.cancelJobsWithTag(tag)
                if not finished or self.spark.conf.get("spark.speculation", "").lower() == "true":
                    self._settle(tag)

    def everywhere(self, call: Callable[[], None]) -> None:
        """Spark cannot be told where to run a task, but spreads a job over every free core."""
        if self.is_local:
            return call()
        check_session(self.spark)
        idle = dict.fromkeys(range(self.context.defaultParallelism), Run([]))
        list(self.run(lambda number, partition: call(), idle))

    def waves(self, job: Job, partitions: Mapping[int, Partition], folder: str | None) -> Iterator[Wave]:
        waiting = iter(partitions.items())
        for size in self.wave_sizes():
            packer, packed, total = Packer(), {}, 0
            for number, partition in islice(waiting, size):
                packed[number] = packer.pack(number, partition)
                total += len(packed[number])
                if total > _WAVE_BYTES:
                    break
            if not packed:
                return
            # In the function they travel as a broadcast, whose size is not limited as that of a task is.
            run = partial(_run_packed, Shipment(dumps(job), packer.common, folder), list(packed.values()))
            results = self.context.parallelize(range(len(packed)), len(packed)).flatMap(run)
            results.id()  # This binds broadcast variables, which only the thread that pickled them knows.
            yield list(packed), results.collect

    def wave_sizes(self) -> Iterable[int]:
        size = 4 * self.context.defaultParallelism
        while True:
            yield size
            size = min(2 * size, max(1024, 16 * self.context.defaultParallelism))

    def _settle(self, tag: str) -> None:
        """Wait for the attempts that Spark is killing, so that none writes after the caller has tidied up."""
        tracker, deadline = self.context.statusTracker(), time.monotonic() + _SETTLE_SECONDS
        jobs = map(tracker.getJobInfo, self.context._jsc.sc().statusTracker().getJobIdsForTag(tag))
        for stage in [stage for job in jobs if job for stage in job.stageIds]:
            while (
                (info := tracker.getStageInfo(stage)) and info.numActiveTasks and time.monotonic() < deadline
            ):
                time.sleep(0.05)


def _run_packed(shipment: Shipment, packed: list[bytes], index: int) -> Iterator[tuple[int, bytes]]:
    return shipment.run(packed[index])
