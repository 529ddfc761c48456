"""Requests from a forked child, such as a worker of PyTorch's DataLoader.

obstore's threads do not survive a fork, and it would wait for them for ever. So a child whose parent has
loaded it starts a fresh process to make its requests. That process ends with the child.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from feedline.store.address import Address
from feedline.store.client import Client, Failure

is_needed = False
_lock = threading.Lock()
_running: tuple[socket.socket, subprocess.Popen[bytes]] | None = None


def perform(address: Address, operation: str, *arguments: Any) -> Any:
    """Each request has a socket of its own, so that any number can be under way."""
    global _running
    ours, theirs = socket.socketpair()
    with Connection(ours.detach()) as connection:
        try:
            with _lock, theirs:
                if _running is None or _running[1].poll() is not None:
                    _running = _start()
                socket.send_fds(_running[0], [b"."], [theirs.fileno()])
            connection.send((pickle.dumps(address), operation, arguments))
            error, result = connection.recv()
        except EOFError, ConnectionError:
            raise Failure(
                0, "connection", "the process that makes a forked worker's requests has ended"
            ) from None
    if error:
        raise error
    return result


def _start() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stdin=theirs.fileno(), env=environment
        )


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the child to handle.
    control, clients = socket.socket(fileno=0), dict[bytes, Client]()

    def answer(descriptor: int) -> None:
        with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
            address, operation, arguments = connection.recv()
            try:
                if address not in clients:
                    clients[address] = Client(pickle.loads(address))
                reply = None, clients[address].perform(operation, *arguments)
            except Exception as error:
                reply = error, None  # type: ignore[assignment]
            connection.send(reply)

    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=answer, args=descriptors, daemon=True).start()
    os._exit(0)


def _after_fork() -> None:
    global is_needed, _lock, _running
    if _running:
        _running[0].close()
    is_needed, _lock, _running = "obstore" in sys.modules, threading.Lock(), None


os.register_at_fork(after_in_child=_after_fork)

if __name__ == "__main__":
    _serve()
