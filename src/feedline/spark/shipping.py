"""Jobs and partitions on their way to executors, and results on their way back."""

import io
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NoReturn

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PySparkRuntimeError

from feedline.dataset.base import Dataset
from feedline.errors import FeedlineError, UsageError
from feedline.source.partition import Partition, WrongGuess
from feedline.source.steps import Step

Job = Callable[[int, Partition], Any]
_ROWS = "rows"
_PIECE_BYTES = 4 << 20


class TaskInput:
    """Whatever pickles as this is replaced, on an executor, by the batches that Spark gives the task."""


class Absent:
    """A DataFrame in a process that cannot reach its session."""

    def run(self, *_: object) -> NoReturn:
        raise UsageError(
            "a DataFrame can be read only by the process that holds its SparkSession; "
            "use fl.Loader in that process, or write a store with fl.write"
        )


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pa.RecordBatch):  # By itself, a slice would bring all of its parent along.
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema) as writer:
                writer.write_batch(value)
            return _read_batch, (sink.getvalue(),)
        return super().reducer_override(value)


def _read_batch(content: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


def dumps(value: Any, refer: Callable[[Any], Any] | None = None) -> bytes:
    _dump(value, sink := io.BytesIO(), refer)
    return sink.getvalue()


def _dump(value: Any, sink: IO[bytes], refer: Callable[[Any], Any] | None = None) -> None:
    pickler = _Pickler(sink, protocol=5)
    if refer:
        pickler.persistent_id = refer
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, PySparkRuntimeError) as error:
        raise UsageError(f"what runs on Spark's executors must pickle, but: {error}") from error


class Packer:
    """Pickles partitions one by one, but what they have in common, such as a tokenizer, only once."""

    def __init__(self) -> None:
        self.common: dict[int, bytes] = {}
        self._alive: list[Any] = []

    def pack(self, number: int, partition: Partition) -> bytes:
        return dumps((number, partition), self._refer)

    def _refer(self, value: Any) -> int | str | None:
        if isinstance(value, TaskInput):
            return _ROWS
        if not isinstance(value, Step | Dataset | pa.Schema):
            return None
        if id(value) not in self.common:
            self._alive.append(value)  # So that no other object gets its id.
            self.common[id(value)] = dumps(value)
        return id(value)


def unpack(
    packed: bytes, common: dict[int, bytes], rows: Iterator[pa.RecordBatch] | None
) -> tuple[int, Partition]:
    """On an executor: the number and the partition that `Packer.pack` was given."""
    # The executor's other cores belong to other tasks.
    os.environ.setdefault("FEEDLINE_THREADS", str(max(1, int(TaskContext.get().cpus()))))
    loaded: dict[int | str, Any] = {_ROWS: Absent() if rows is None else rows}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            if key not in loaded:
                loaded[key] = pickle.loads(common[key])
            return loaded[key]

    number, partition = Unpickler(io.BytesIO(packed)).load()
    return number, partition


@dataclass
class Failure:
    """An error as a result. Spark would retry it in vain, and then report it as text."""

    error: BaseException


@dataclass
class Shipment:
    """What every task of a run needs."""

    job: bytes
    common: dict[int, bytes]
    folder: str | None
    """On one machine results return as files here, which is several times faster than through the JVM."""

    def run(self, packed: bytes, rows: Iterator[pa.RecordBatch] | None = None) -> Iterator[tuple[int, bytes]]:
        """The job's result in pieces, or the name of its file, each with the task's index."""
        try:
            result = pickle.loads(self.job)(*unpack(packed, self.common, rows))
        except (FeedlineError, WrongGuess) as error:
            result = Failure(error)
        if self.folder:
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                _dump(result, file)
        content, index = (
            os.fsencode(file.name) if self.folder else dumps(result),
            TaskContext.get().partitionId(),
        )
        for start in range(0, len(content), _PIECE_BYTES):
            yield index, content[start : start + _PIECE_BYTES]


def results_of(pieces: list[tuple[int, bytes]], in_files: bool) -> list[Any]:
    """On the driver: the result of each task, from what `Shipment.run` yielded."""
    by_task: dict[int, list[bytes]] = {}
    for index, piece in pieces:
        by_task.setdefault(index, []).append(piece)
    return [(_take if in_files else pickle.loads)(b"".join(parts)) for parts in by_task.values()]


def _take(path: bytes) -> Any:
    with open(path, "rb") as file:
        os.unlink(path)
        return pickle.load(file)
