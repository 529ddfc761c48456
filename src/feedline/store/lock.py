"""One writer at a time. The system releases the lock of a writer that dies."""

import contextlib
import fcntl
import os

from feedline.errors import DestinationError


def take_lock(lock: str, destination: str) -> int:
    """Lock a file, making it and its folder if need be. Closing the descriptor releases it."""
    while True:
        os.makedirs(os.path.dirname(lock), exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as undo:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
            undo.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DestinationError(f"another process is writing {destination}") from None
            # The last writer may have removed this file between our opening and our locking it.
            if os.path.samestat(os.fstat(descriptor), os.stat(lock)):
                undo.pop_all()
                return descriptor
