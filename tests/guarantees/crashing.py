"""Run a job, break it at a chosen point, and check what is left and what a rerun makes of it.

    python crashing.py FOLDER JOB FAULT COUNT

FAULT is `kill`, `full` (the disk) or `interrupt` (Ctrl-C), at every COUNT-th step that touches the disk, or
`random`, for COUNT kills at random moments. It prints the number of runs that were broken.
"""

import errno
import itertools
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl

FOLDER, JOB, FAULT, COUNT = Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
MODE, _, EXPORT = JOB.partition(":")
ROWS = 20_000 if FAULT == "random" else 300
PLACE = FOLDER / "place"
TARGET = PLACE / {"": "store", "shards": "shards", "huggingface": "hf"}.get(EXPORT, f"out.{EXPORT}")
FORMAT = {"shards": "parquet", "huggingface": "huggingface"}.get(EXPORT)


def make_input(name, first):
    (FOLDER / name).mkdir()
    for part in range(3):
        ids = np.arange(ROWS) + first + part * ROWS
        pq.write_table(pa.table({"id": ids, "x": ids * 0.5}), FOLDER / name / f"{part}.parquet")
    return list(range(first, first + 3 * ROWS))


def act(name, mode):
    source = fl.read(FOLDER / name)
    if EXPORT:
        fl.export(source, TARGET, format=FORMAT, mode=mode)
    else:
        fl.write(source, TARGET, mode=mode, shard_size=ROWS * 10)


def rows():
    try:
        table = (fl.read(TARGET, format=FORMAT) if EXPORT else fl.open(TARGET)).to_arrow()
    except FileNotFoundError:
        return None
    assert table["x"].to_pylist() == [number * 0.5 for number in table["id"].to_pylist()]
    return table["id"].to_pylist()


def listing():
    """Stores are the same to the byte. Some export formats hold a time."""
    return {str(p.relative_to(PLACE)): p.is_file() and (EXPORT or p.read_bytes()) for p in PLACE.rglob("*")}


def reset():
    shutil.rmtree(PLACE)
    shutil.copytree(FOLDER / "before", PLACE)


def break_at(step):
    steps = itertools.count()

    def touch():
        if next(steps) != step:
            return
        os.write(broken_pipe[1], b"!")
        if FAULT == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.kill(os.getpid(), signal.SIGKILL if FAULT == "kill" else signal.SIGINT)

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        needs_space = writes or event in ("os.rename", "os.mkdir", "os.link")
        if needs_space or (FAULT != "full" and event in ("os.remove", "os.rmdir")):
            touch()

    sys.addaudithook(audit)
    for call in (os.fsync, os.writev, os.pwrite):
        setattr(os, call.__name__, lambda *arguments, call=call: touch() or call(*arguments))


def run_in_child(step=None, delay=None):
    """Whether the job returned."""
    if not (child := os.fork()):
        status = 2
        try:
            if step is not None:
                break_at(step)
            act("new", MODE)
            status = 0
        except KeyboardInterrupt, OSError:
            status = 1
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    if delay is not None:
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1, -signal.SIGKILL), status
    return status == 0


def check(returned):
    found = rows()
    assert found == new if returned else found in (old, new), "neither the old result nor the new one"
    # Once all is done and tidy, a rerun is a second job: it would append again, or be refused.
    if found != new or listing() != clean:
        act("new", "overwrite" if EXPORT and found == new else MODE)
    assert rows() == new
    assert listing() == clean, set(listing()) ^ set(clean)


PLACE.mkdir()
old, new = make_input("old", 0), make_input("new", 10**6)
if MODE == "create":
    old = None
else:
    act("old", "create")
new = old + new if MODE == "append" else new
shutil.copytree(PLACE, FOLDER / "before")
act("new", MODE)
clean, broken, broken_pipe = listing(), 0, os.pipe()
os.set_blocking(broken_pipe[0], False)
assert rows() == new

if FAULT == "random":
    reset()
    start, moments = time.perf_counter(), random.Random(0)
    run_in_child()
    duration = time.perf_counter() - start
    while broken < COUNT:
        reset()
        returned = run_in_child(delay=moments.uniform(0, duration))
        broken += not returned
        check(returned)
else:
    for step in itertools.count(0, COUNT):
        reset()
        try:
            check(run_in_child(step))
        except BaseException as error:
            error.add_note(f"{JOB}: {FAULT} at step {step}")
            raise
        try:
            broken += len(os.read(broken_pipe[0], 1))
        except BlockingIOError:
            break
print(broken)
