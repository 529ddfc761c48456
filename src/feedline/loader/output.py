"""Batches in the form that was asked for: framework, device, and a leading axis for simulated ranks."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.batch import Batch, register_with_jax
from feedline.batch.chunk import with_lists
from feedline.batch.frameworks import converter, upload
from feedline.errors import UsageError
from feedline.extras import require


def output_kind(output: str, device: Any, resident: bool) -> str:
    """`output`, checked. NumPy has no devices, so a device implies its own framework."""
    if output not in ("numpy", "torch", "jax", "arrow"):
        raise UsageError(f"output must be 'numpy', 'torch', 'jax' or 'arrow', not {output!r}")
    if device is not None and output == "arrow":
        raise UsageError("device= needs output='torch' or output='jax'")
    if device is not None and output == "numpy":
        output = "jax" if type(device).__module__.startswith("jax") else "torch"
    if resident and (device is None or output != "torch"):
        raise UsageError("resident=True needs a PyTorch device=")
    if output in ("torch", "jax"):
        require(output, output)
    return output


class Output:
    """Make it on the training thread, whose current CUDA device it takes."""

    def __init__(self, kind: str, device: Any, simulated_ranks: int | None, resident: bool) -> None:
        self.kind, self.device, self._ranks = kind, device, simulated_ranks
        self._convert = converter(kind) if kind in ("torch", "jax") else None
        self._stream: Any = None
        self.lists_first = bool(simulated_ranks)
        """Whether `convert` needs Python lists. Otherwise `hand_over` makes them."""
        if kind == "jax":
            register_with_jax()
        if kind == "torch" and device is not None:
            self._torch = require("torch", "torch")
            self.device = _torch_device(self._torch, device)
            # Resident rows are gathered on the training stream, and leave nothing to overlap.
            if self.device.type == "cuda" and not resident:
                self._stream = _copy_stream(self._torch, self.device)

    def convert(self, batches: list[Any]) -> tuple[list[Any], Any]:
        """The batches, and on CUDA the event that marks the end of their copy. Any thread may call it."""
        if self.kind == "arrow":
            return batches, None
        if self._ranks:
            for batch in batches:
                split_by_rank(batch, self._ranks)
        if convert := self._convert:
            for batch in batches:
                for name, value in batch.items():
                    if isinstance(value, np.ndarray):
                        batch[name] = convert(name, value)
        if self._stream is not None:
            with self._torch.cuda.device(self.device), self._torch.cuda.stream(self._stream):
                moved = [batch.with_arrays(lambda _, each: upload(each, self.device)) for batch in batches]
                return moved, self._stream.record_event()
        return batches if self.device is None else [batch.to(self.device) for batch in batches], None

    def hand_over(self, batches: list[Any], ready: Any) -> Iterable[Any]:
        """The finished batches. Call it on the training thread."""
        if ready is not None:
            self._wait_for_copy(batches, ready)
        if self.kind != "arrow" and any(isinstance(value, pa.Array) for value in batches[0].values()):
            return map(with_lists, batches)
        return batches

    def _wait_for_copy(self, batches: list[Any], ready: Any) -> None:
        """Make the training thread's stream wait, without holding up the thread itself."""
        stream = self._torch.cuda.current_stream(self.device)
        stream.wait_event(ready)
        for batch in batches:
            for value in batch.values():
                if isinstance(value, self._torch.Tensor):
                    value.record_stream(stream)  # Or the side stream could reuse its memory in mid-step.


@cache
def _copy_stream(torch: Any, device: Any) -> Any:
    """PyTorch reuses freed memory only within its stream, so a new stream for each epoch would hold ever more."""
    return torch.cuda.Stream(device)


def _torch_device(torch: Any, name: Any) -> Any:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={name!r} cannot be used: {error}") from None
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise UsageError(f"device={name!r} cannot be used: PyTorch finds no CUDA device")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"device={name!r} cannot be used: the last CUDA device is cuda:{count - 1}")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def split_by_rank(batch: Batch, ranks: int) -> None:
    """Turn `[ranks * rows, ...]` into `[ranks, rows, ...]`."""

    def split(values: Any) -> Any:
        each = len(values) // ranks
        if isinstance(values, list):
            return [values[rank * each : (rank + 1) * each] for rank in range(ranks)]
        return values.reshape(ranks, each, *values.shape[1:])

    batch.update({name: split(values) for name, values in batch.items()})
    batch._rows = split(batch._rows)
    if batch._lengths:
        batch._lengths = {name: split(lengths) for name, lengths in batch._lengths.items()}
