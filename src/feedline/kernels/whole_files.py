"""Many small files into one buffer, with no return to Python between them."""

import os

import numpy as np
from numba import types
from numpy.typing import NDArray

from feedline.kernels.compile import kernel

Rows = NDArray[np.int64]

_open = types.ExternalFunction("open", types.int32(types.int64, types.int32))
_read = types.ExternalFunction("read", types.int64(types.int32, types.int64, types.int64))
_close = types.ExternalFunction("close", types.int32(types.int32))
_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # Opening a named pipe must not wait for a writer.


@kernel
def read_files(paths: Rows, out: int, offsets: Rows, done: Rows) -> None:
    """Fill `out[offsets[i]:offsets[i + 1]]` from the C string at `paths[i]`, with one read of `done[i]` bytes."""
    for index in range(len(paths)):
        descriptor = _open(paths[index], _FLAGS)
        done[index] = -1
        if descriptor >= 0:
            done[index] = _read(descriptor, out + offsets[index], offsets[index + 1] - offsets[index])
            _close(descriptor)
