"""The threads that fetch ahead. They belong to one epoch, and end with it."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue

# Work in hand cannot be interrupted. Leaving a loop, or the interpreter, waits no longer than this for it.
_PATIENCE_SECONDS = 1.0


class Task[T]:
    """Work that whoever comes first does: a thread, or the one who needs the result."""

    __slots__ = ("_claim", "_error", "_finished", "_result", "_work")
    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._claim, self._finished = threading.Lock(), threading.Lock()
        self._finished.acquire()

    def attempt(self) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._result = self._work()
            except BaseException as error:
                self._error = error
            self._finished.release()
            if (
                isinstance(self._error, KeyboardInterrupt)
                and threading.current_thread() is threading.main_thread()
            ):
                raise self._error

    @property
    def done(self) -> bool:
        return not self._finished.locked()

    def result(self) -> T:
        self.attempt()
        with self._finished:
            if self._error is not None:
                raise self._error
            return self._result


class Threads:
    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = False

    def __len__(self) -> int:
        return len(self._threads)

    def add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="feedline-fetch", daemon=True)
        thread.start()
        self._threads.append(thread)
        _running.add(self)

    def submit(self, task: Task, last: bool) -> None:
        self._tasks.put(task)
        if last:
            self._dismiss()

    def _dismiss(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)

    def _serve(self) -> None:
        while (task := self._tasks.get()) and not self._stopped:
            task.attempt()
            del task  # Its batches must not outlive their use while this thread waits.

    def stop(self) -> None:
        self._stopped = True
        deadline = time.monotonic() + _PATIENCE_SECONDS
        self._dismiss()
        while self._threads:
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))


_running: weakref.WeakSet[Threads] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    # A thread that is still in native code when the interpreter shuts down can abort the process.
    for threads in list(_running):
        threads.stop()
