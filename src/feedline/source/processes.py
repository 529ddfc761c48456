"""Running a pure-Python function in other processes, where it does not compete for the GIL."""

from collections.abc import Callable
from itertools import pairwise
from multiprocessing import current_process
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import to_arrow
from feedline.errors import BadRows
from feedline.extras import require


def call_in_processes[T](
    call: Callable[[Chunk, Request], T], chunk: Chunk, request: Request, processes: int
) -> list[T]:
    """`call` on runs of whole batches. Functions go by cloudpickle, so lambdas and notebooks work."""
    if current_process().daemon:  # Such as a DataLoader's worker, which may not start processes.
        return [call(chunk, request)]
    pool = require("loky", "processes").get_reusable_executor(max_workers=processes, timeout=30)
    bounds, columns = request.bounds, {name: to_arrow(name, column) for name, column in chunk.columns.items()}
    cuts = np.unique(np.linspace(0, len(bounds) - 1, 2 * processes + 1).astype(int))
    futures: list[tuple[int, Any]] = []
    for first, last in pairwise(cuts):
        start, stop = bounds[first], bounds[last]
        # A pickled slice would bring its whole array along, so each is copied.
        part = Chunk(
            {name: pa.concat_arrays([array[start:stop]]) for name, array in columns.items()}, chunk.pads
        )
        futures.append((start, pool.submit(call, part, request.subset(np.arange(start, stop)))))
    results = []
    try:
        for start, future in futures:
            try:
                results.append(future.result())
            except BadRows as bad:
                raise bad.moved(range(start, len(request.rows))) from None
    finally:
        for _, future in futures:
            future.cancel()
    return results
