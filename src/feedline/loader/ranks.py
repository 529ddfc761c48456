"""Which rank this process is."""

import os
import sys
from typing import Any, NamedTuple

from feedline.errors import UsageError
from feedline.order.checks import whole

# Slurm sets the step's count only under srun; its job-wide count is also seen by a lone batch script.
_OTHER_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Place(NamedTuple):
    rank: int | None
    """None for every rank at once."""
    world_size: int


def from_framework() -> Place | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    jax: Any = sys.modules.get("jax")
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return Place(jax.process_index(), jax.process_count())
    return None


def _from_environment() -> Place | None:
    if os.environ.get("RANK") or os.environ.get("WORLD_SIZE"):
        return _read("RANK", "WORLD_SIZE")
    return next((_read(*names) for names in _OTHER_LAUNCHERS if os.environ.get(names[1])), None)


def _read(rank_name: str, size_name: str) -> Place:
    numbers = []
    for name, other in ((rank_name, size_name), (size_name, rank_name)):
        if not (text := os.environ.get(name)):
            raise UsageError(
                f"the environment sets {other} but not {name}; set both, or pass rank= and world_size="
            )
        if not text.strip().isdecimal():
            raise UsageError(f"the environment's {name} must be a whole number, not {text!r}")
        numbers.append(int(text))
    return _checked(*numbers)


def _checked(rank: int, world_size: int) -> Place:
    if not 0 <= rank < world_size:
        raise UsageError(f"rank {rank} is outside a world_size of {world_size}; ranks count from 0")
    return Place(rank, world_size)


def given_place(rank: int | str | None, world_size: int | None) -> Place | None:
    """The place, if the arguments alone decide it."""
    if world_size is not None:
        world_size = whole(world_size, "world_size", 1)
    if rank == "all":
        if world_size is None:
            raise UsageError("rank='all' needs world_size, the number of ranks to simulate")
        return Place(None, world_size)
    if rank is not None:
        rank = whole(rank, "rank (unless 'all')")
    if world_size is None or (rank is None and world_size > 1):
        return None
    return _checked(rank or 0, world_size)


def find_place(rank: Any, world_size: int | None, inherited: Place | None = None) -> Place:
    """`inherited` is the parent's place, for a worker that has no process group of its own."""
    if place := given_place(rank, world_size):
        return place
    found = from_framework() or inherited or _from_environment() or Place(0, 1)
    if rank is not None:
        return _checked(rank, found.world_size)
    if world_size not in (None, found.world_size):
        raise UsageError(
            f"world_size={world_size} needs rank= too, as the launcher's world size is {found.world_size}"
        )
    return found
