"""Gradients as the balancing kernels take them: one NumPy array `[workers, rows, d]`."""

import sys
from typing import Any

import numpy as np

from feedline.batch.arrays import Array
from feedline.batch.frameworks import as_numpy, framework_of
from feedline.errors import UsageError
from feedline.order.base import Job


def as_floats(gradients: Any) -> Any:
    """An array of float32 or float64. A PyTorch tensor stays on its device."""
    if framework_of(gradients) == "torch":
        return (
            gradients.detach()
            if gradients.dtype == sys.modules["torch"].float64
            else gradients.detach().float()
        )
    try:
        array = np.asarray(gradients)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"gradients must be one array of numbers: {error}") from None
    if not np.can_cast(array.dtype, np.float64):
        raise UsageError(f"gradients must be one array of numbers, not {gradients!r:.60}")
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)


def on_host(gradients: Any) -> Array:
    array = np.require(as_numpy(gradients), requirements=("C", "W"))
    if not np.isfinite(array).all():
        raise UsageError("the gradients hold NaN or infinity; pass zeros for a step that is skipped")
    return array


def from_all_ranks(gradients: Any, job: Job, group: Any) -> Any:
    """`[world_size, rows, d]`, from every rank's `[1, rows, d]`."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise UsageError(
            f"CDGraB gathers the gradients of {job.world_size} ranks, which needs "
            "torch.distributed.init_process_group(); rank='all' simulates them in one process"
        )
    distributed = torch.distributed
    found = distributed.get_rank(group), distributed.get_world_size(group)
    if found != (job.rank, job.world_size):
        raise UsageError(
            f"the Loader is rank {job.rank} of {job.world_size}, "
            f"but in CDGraB's process group this is rank {found[0]} of {found[1]}"
        )
    own = (torch.tensor(gradients) if isinstance(gradients, np.ndarray) else gradients).contiguous()
    # Such as "cuda:nccl". `get_backend` says "undefined" where PyTorch chose the backend itself.
    devices = [pair.partition(":")[0] for pair in distributed.get_backend_config(group).split(",")]
    if own.device.type not in devices:
        own = own.to(devices[0])
    gathered = own.new_empty((job.world_size, *own.shape[1:]))
    distributed.all_gather(list(gathered.split(1)), own, group=group)
    return gathered
