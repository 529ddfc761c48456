"""NumPy arrays as PyTorch and JAX arrays, and back."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from feedline.batch.arrays import Array
from feedline.errors import UnsupportedTypeError
from feedline.extras import require


def framework_of(value: Any) -> str | None:
    """`"numpy"`, `"torch"` or `"jax"`, or None if the value is no array. It imports nothing."""
    if isinstance(value, np.ndarray):
        return "numpy"
    for name, kind in (("torch", "Tensor"), ("jax", "Array")):
        if isinstance(value, getattr(sys.modules.get(name), kind, ())):
            return name
    return None


def as_numpy(value: Any) -> Array:
    if framework_of(value) == "torch":
        try:
            return np.asarray(value.detach().cpu().numpy())
        except TypeError:
            raise UnsupportedTypeError(f"{value.dtype} cannot be kept; convert it with .float()") from None
    array = np.asarray(value)
    if array.dtype.type.__module__ == "ml_dtypes":  # JAX's bfloat16 and its kin.
        raise UnsupportedTypeError(f"{array.dtype} cannot be kept; convert it with .astype('float32')")
    return array


def upload(tensor: Any, device: Any) -> Any:
    """A PyTorch tensor on `device`. A copy to CUDA is queued, where a plain `to` would wait for all earlier work."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()  # PyTorch holds on to a pinned block until the copy from it is over.
    return tensor.to(device, non_blocking=device.type == "cuda")


def like(array: Array, model: Any) -> Any:
    """`array` in the framework of `model`, and on its device."""
    framework = framework_of(model)
    if framework == "torch":
        return upload(sys.modules["torch"].from_numpy(array), model.device)
    return sys.modules["jax"].numpy.asarray(array) if framework == "jax" else array


@cache
def converter(output: str) -> Callable[[str, Array], Any]:
    """A function from a column's name and NumPy array to an array of `"torch"` or `"jax"`."""
    module = require(output, output)
    if output == "torch":
        from_numpy = module.from_numpy
        return lambda name, array: from_numpy(array)

    def to_jax(name: str, array: Array) -> Any:
        held = module.dtypes.canonicalize_dtype(array.dtype)
        if held != array.dtype:
            problem = f"JAX holds column {name!r} ({array.dtype}) only as {held}"
            remedy = f"ask for that with .cast({{{name!r}: '{held}'}}), or set jax_enable_x64"
            narrow = array.astype(held) if array.dtype.kind in "iu" else None
            if narrow is None or not np.array_equal(narrow, array):
                raise UnsupportedTypeError(f"{problem}, which can change its values; {remedy}")
            warnings.warn(f"{problem}; every value is checked to fit. To say so, {remedy}", stacklevel=1)
            array = narrow
        return module.device_put(array)

    return to_jax
