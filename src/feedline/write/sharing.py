"""What a write on a cluster adds: proof that executors see its destination, and sweeping up after them."""

import contextlib
import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from feedline.errors import FeedlineError, NotFoundError
from feedline.source.files import InputFile
from feedline.source.partition import Engine
from feedline.store.storage import Folder
from feedline.write.task import Task


@contextlib.contextmanager
def shared(engine: Engine, task: Task, files: Sequence[InputFile]) -> Iterator[Task]:
    """The same task, which now checks on every executor that it writes where the driver will look."""
    task = replace(task, token=uuid.uuid4().hex)
    task.storage.write(task.probe, b"probe", durable=False)
    reachable = True
    try:
        engine.everywhere(partial(_probe, task, files[:1]))
        yield task
    except ConnectionError:
        reachable = False
        raise
    finally:
        # Whatever fails here must not hide the error that ended the write.
        with contextlib.suppress(Exception):
            if reachable:
                task.storage.delete([task.probe])
            if task.working_dir or not isinstance(task.storage, Folder):
                engine.everywhere(partial(_sweep, task))


def _probe(task: Task, files: Sequence[InputFile]) -> None:
    task.check_shared()
    for file in files:
        try:
            file.open().close()
        except FeedlineError:
            raise
        except OSError as error:
            raise NotFoundError(
                f"an executor cannot read {file.path}; they must all see the inputs"
            ) from error


def _sweep(task: Task) -> None:
    """An attempt that is killed cannot remove its own folder."""
    parent = glob.escape(task.working_dir or tempfile.gettempdir())
    for folder in glob.glob(os.path.join(parent, f"{task.scratch_prefix}*")):
        shutil.rmtree(folder, ignore_errors=True)
