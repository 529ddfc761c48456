"""Timing feedline beside its peers.

A suite is a module in `suites` with a `TITLE`, and functions marked `@case`. Each case runs in a process of
its own, gets an empty folder, makes its data there, and returns or yields `Row`s. A suite that times
each workload in several ways also has a `GRID`, which is the text above its table.
"""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import MagicMock

CASES = {}


@dataclass
class Row:
    workload: str
    unit: str
    """Such as `rows/s`. Unless it ends in `/s`, less is better."""
    feedline: float
    peers: dict[str, float] = field(default_factory=dict)
    """Other libraries. The ratio is to the best of them."""
    target: float | None = None
    """The least ratio that was aimed at or, without peers, the bound on feedline's own figure."""
    limit: tuple[str, float] | None = None
    """What the hardware or the bare codec allows, such as `("memory copy", 3e6)`."""
    note: str = ""
    """What a reader needs to know of the method."""
    cause: str = ""
    """Why the row is under 2x or short of its target. It is shown only when that is so."""
    way: str = ""
    """In a suite with a `GRID`, one of `table.WAYS`: the rows of a workload then share a line."""


def case(function):
    CASES[function.__module__.rpartition(".")[2], function.__name__] = function
    return function


def seconds(job, repeat=3, before=None):
    """The best time of `repeat` runs. `before` runs untimed ahead of each."""
    best = float("inf")
    for _ in range(repeat):
        if before:
            before()
        gc.collect()
        start = time.perf_counter()
        job()
        best = min(best, time.perf_counter() - start)
    return best


def rate(make_iterable, count=len, duration=0.4, repeat=3):
    """Items a second, as the best of `repeat` spells after one to warm up.

    A spell loops over `make_iterable()`, again and again, for `duration` seconds. `count(batch)` is its items.
    """
    rates = []
    for _ in range(repeat + 1):
        done = 0
        start = now = time.perf_counter()
        while now < start + duration:
            for batch in make_iterable():
                done += count(batch)
                if (now := time.perf_counter()) >= start + duration:  # Winding down is not timed.
                    break
        rates.append(done / (now - start))
    return max(rates[1:])


def remove(*paths):
    """For `before=`: delete what the last run wrote, and let the disk settle."""
    for path in map(Path, paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()


def files_under(path):
    return [each for each in [Path(path), *Path(path).rglob("*")] if each.is_file()]


def sync(path):
    """Make a peer's output durable, as feedline's is."""
    for each in files_under(path):
        with open(each, "rb") as file:
            os.fsync(file.fileno())


def evict(path):
    """Drop files from the page cache. Nothing may have them mapped."""
    sync(path)
    for each in files_under(path):
        with open(each, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_speed(folder, size):
    """Bytes a second at which this disk takes a file of `size` bytes, synced: the limit of any durable write."""
    path, piece = Path(folder) / "limit.bin", os.urandom(min(size, 8 << 20))

    def write():
        with open(path, "wb", buffering=0) as file:
            for start in range(0, size, len(piece)):
                file.write(memoryview(piece)[: size - start])
                os.posix_fadvise(
                    file.fileno(), start, len(piece), os.POSIX_FADV_DONTNEED
                )  # Starts the writing.
            os.fsync(file.fileno())

    speed = size / seconds(write, before=lambda: remove(path))
    remove(path)
    return speed


def copy_speed():
    """Bytes a second that two threads copy, between buffers of 4 MB, which stay in the last cache."""
    import numpy as np  # This module is also imported before anything is installed.

    sources, targets = np.ones((2, 2, 4 << 20), np.uint8)

    def copy(thread):
        for _ in range(80):
            targets[thread] = sources[thread]

    with ThreadPoolExecutor(2) as pool:
        return 80 * sources.nbytes / seconds(lambda: list(pool.map(copy, range(2))))


def size_of(path):
    return sum(each.stat().st_size for each in files_under(path))


def run_program(program, *arguments):
    """Run Python source in a new process. Gives its seconds, its peak private MB, and what it printed."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )

    def watch():
        nonlocal peak
        while process.returncode is None:
            try:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.partition("RssAnon:")[2].split()[0]))
            except OSError, IndexError:
                return
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(f"the program failed with status {process.returncode}")
    return time.perf_counter() - start, peak * 1024 / 1e6, output


def first_batch(
    workload, dataset, *arguments, cause="Numba compiles each kernel on its first use, on one core"
):
    """A row for a new process with no compiled kernels. `dataset` is Python, and may use `sys.argv`."""
    with tempfile.TemporaryDirectory() as cache:
        setting = f"import os, sys; os.environ['NUMBA_CACHE_DIR'] = {cache!r}; import feedline as fl"
        batch = f"next(iter(fl.Loader({dataset}, 8, shuffle=True)))"
        took = run_program(f"{setting}; {batch}; os._exit(0)", *arguments)[0]  # Winding down is not timed.
    workload = f"First run after install, from {workload} to a batch, compiling included"
    return Row(workload, "s", took, target=5, cause=cause)


def command(*arguments):
    """Run the `feedline` command in a new process."""
    subprocess.run(
        [Path(sys.executable).with_name("feedline"), *map(str, arguments)], check=True, capture_output=True
    )


def import_mosaic():
    """Mosaic Streaming, with placeholders for the vision and text packages that it imports but does not need here."""
    for name in (
        *(
            "torchvision",
            "torchvision.datasets",
            "torchvision.transforms",
            "torchvision.transforms.functional",
        ),
        *("transformers", "transformers.models", "transformers.models.auto"),
        *("transformers.models.auto.tokenization_auto", "transformers.feature_extraction_utils"),
        "transformers.tokenization_utils_base",
    ):
        sys.modules.setdefault(name, MagicMock(VisionDataset=object))
    try:
        import streaming
    finally:
        for name in [name for name, module in sys.modules.items() if isinstance(module, MagicMock)]:
            del sys.modules[name]
    return streaming
