"""Loading pieces on threads: first those that a fetch waits for, then those that were hinted."""

import atexit
import contextlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from feedline.store.mapped import MappedShard
from feedline.store.pieces import Piece

Loaded = list[tuple[Piece, MappedShard]]
_PATIENCE_SECONDS = 2.0
_MOST_PLANS = 1024


@dataclass(slots=True, eq=False)
class _Load:
    piece: Piece
    future: Future[MappedShard] = field(default_factory=Future)
    started: bool = False
    ahead: bool = False
    """Whether it counts against the budget: started on a hint, and not yet asked for."""
    wanted: bool = False


class Prefetcher:
    """At most `budget` bytes are loaded before they are needed. Threads end when there is nothing to do."""

    def __init__(self, load: Callable[[Piece], MappedShard], threads: int, budget: float) -> None:
        self._load, self._most_threads, self._budget = load, threads, budget
        self._lock = threading.Lock()
        self._loads: dict[int, _Load] = {}  # By first row, oldest first.
        self._urgent: deque[_Load] = deque()
        self._hinted: deque[_Load] = deque()
        self._plans: deque[Callable[[], Sequence[Piece]]] = deque(maxlen=_MOST_PLANS)
        self._planning = False
        self.abandoned = False
        """Set once nobody will ask for anything more."""
        self._ahead = 0
        self._threads: set[threading.Thread] = set()
        _all.add(self)

    def hint(self, plan: Callable[[], Sequence[Piece]]) -> None:
        """`plan` names pieces. It may wait for the network, so it runs on a thread too."""
        with self._lock:
            self._plans.append(plan)
            self._hire(not self._planning)

    def get(self, pieces: Sequence[Piece]) -> Loaded:
        with self._lock:
            loads = [self._want(piece) for piece in pieces]
            if late := [load for load in loads if not load.started]:
                self._forget_before(late[0])
                self._urgent += late
            self._hire(len(late) + bool(self._hinted))
        # Even after a failure: a load left running would bring this outage's error to the next fetch.
        wait([load.future for load in loads])
        return [(load.piece, load.future.result()) for load in loads]

    def finished(self) -> Loaded:
        """Pieces that have arrived, needed yet or not."""
        with self._lock:
            done = [load for load in self._loads.values() if load.future.done()]
        return [(load.piece, load.future.result()) for load in done if not load.future.exception()]

    def release(self, loaded: Loaded) -> None:
        """The caller has taken these over."""
        with self._lock:
            for piece, _ in loaded:
                if (load := self._loads.get(piece.first)) and load.future.done():
                    self._forget(load)

    def _drop_hints(self) -> None:
        with self._lock:
            self._plans.clear()
            self._forget_before(None)

    def _want(self, piece: Piece) -> _Load:
        load = self._loads.setdefault(piece.first, _Load(piece))
        self._ahead -= load.ahead * piece.nbytes
        load.wanted, load.ahead = True, False
        return load

    def _forget(self, load: _Load) -> None:
        if self._loads.get(load.piece.first) is load:
            del self._loads[load.piece.first]
        self._ahead -= load.ahead * load.piece.nbytes
        load.started, load.ahead = True, False

    def _forget_before(self, late: _Load | None) -> None:
        """A fetch has overtaken these hints. If its epoch was left early, they would hold the budget for ever."""
        if late is not None and self._ahead < self._budget:
            return
        for load in list(self._loads.values()):
            if load is late:
                break
            if not load.wanted:
                self._forget(load)

    def _hire(self, count: int) -> None:
        for _ in range(min(count, self._most_threads - len(self._threads))):
            thread = threading.Thread(target=self._serve, name="feedline-prefetch", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if self.abandoned:
                    self._threads.discard(threading.current_thread())
                    return
                load = self._next(self._urgent)
                plan = self._plans.popleft() if not load and self._plans and not self._planning else None
                if plan:
                    self._planning = True
                elif not load and self._ahead < self._budget and (load := self._next(self._hinted)):
                    load.ahead = True
                    self._ahead += load.piece.nbytes
                    self._hire(bool(self._hinted))
                elif not load:
                    self._threads.discard(threading.current_thread())
                    return
            if load:
                self._run(load)
            elif plan:
                self._enqueue(plan)

    @staticmethod
    def _next(queue: deque[_Load]) -> _Load | None:
        while queue:
            if not (load := queue.popleft()).started:
                load.started = True
                return load
        return None

    def _enqueue(self, plan: Callable[[], Sequence[Piece]]) -> None:
        pieces: Sequence[Piece] | None = None
        with contextlib.suppress(Exception):  # The fetch that needs these rows will meet the error itself.
            pieces = plan()
        with self._lock:
            self._planning = False
            if pieces is None:
                self._plans.clear()
            for piece in pieces or ():
                if piece.first not in self._loads:
                    self._loads[piece.first] = load = _Load(piece)
                    self._hinted.append(load)
            self._hire(bool(self._hinted))

    def _run(self, load: _Load) -> None:
        try:
            load.future.set_result(self._load(load.piece))
        except BaseException as error:
            with self._lock:
                # If the server is gone, trying each of the others would only delay the news.
                failed = [load]
                while isinstance(error, ConnectionError) and (waiting := self._next(self._urgent)):
                    failed.append(waiting)
                for each in failed:
                    self._forget(each)
                    each.future.set_exception(error)
            if isinstance(error, ConnectionError):
                self._drop_hints()


_all: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


def forget_prefetchers() -> None:
    """For a forked child, which has neither their threads nor the use of their locks."""
    _all.clear()


@atexit.register
def _stop_all() -> None:
    # A thread that is still in native code when the interpreter shuts down can abort the process.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for prefetcher in list(_all):
        prefetcher.abandoned = True
    for prefetcher in list(_all):
        for thread in list(prefetcher._threads):
            thread.join(max(0, deadline - time.monotonic()))
