"""Pickles of plain data and NumPy arrays, read without running anything that they name.

NumPy's own constructors trust their arguments, so they are not called either: stand-ins collect the
arguments, and the arrays are then built from checked bytes.
"""

import io
import math
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.errors import DataError
from feedline.settings import limits

_REASONS: dict[type, str] = {EOFError: "it is cut short", KeyError: "it is damaged"}
"""For the unpickler's errors whose own text is empty, or a bare number."""


def load_pickle(content: bytes | pa.Buffer, path: str) -> Any:
    """Dicts, lists, tuples, numbers, text, bytes and NumPy arrays. Python 2's `str` becomes text."""
    try:
        stream = io.BufferedReader(pa.BufferReader(content))  # It copies arrays without the GIL.
        return _resolve(_Unpickler(stream, encoding="latin1").load(), {}, 0)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        reason = _REASONS.get(type(error), error)
        raise DataError(f"{path} is not a pickle of plain data and arrays: {reason}") from None


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    axes: Any = None
    """Protocol 5 saves a transposed array as it lies in memory, with the order of its axes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.shape, self.kind, self.fortran, self.data = state[-4:]

    def build(self, resolve: Callable[[Any], Any]) -> np.ndarray[Any, Any]:
        dtype, data = self.kind.dtype, self.data
        if dtype.kind == "O":
            flat = np.fromiter(map(resolve, data), object, len(data))
            return flat.reshape(self.shape)
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
        if flat.size != math.prod(self.shape):
            raise ValueError(f"an array of shape {self.shape} has {flat.size} values")
        stored = flat.reshape(self.shape, order="F" if self.fortran else "C")
        return stored if self.axes is None else stored.transpose(self.axes)


def _from_buffer(data: bytes, kind: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> _Array:
    array = _Array()
    array.axes = axes if order == "K" else None
    array.__setstate__((shape, kind, order == "F", data))
    return array


def _scalar(kind: _Dtype, data: bytes) -> Any:
    return _from_buffer(data, kind, (), "C").build(lambda value: value).item()


def _encode(text: str, _: str) -> bytes:
    """How protocol 2 spells bytes."""
    return text.encode("latin1")


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _encode,
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle._Unpickler):
    """The one in Python. That in C fills as much memory as a number in the pickle says, however short it is."""

    # This one would do so for a bytearray.
    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]
    }

    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        # A pickle can set attributes on what it is given, so it gets a function of its own.
        return lambda *arguments: stand_in(*arguments)


def _resolve(value: Any, done: dict[int, Any], depth: int) -> Any:
    """`done` keeps a value that is referred to many times from being expanded as many times."""
    if not isinstance(value, dict | list | tuple | _Array):
        return value
    if isinstance(value, list) and set(map(type, value)) <= {int, float, str, bytes}:
        return value
    if depth > limits.nesting:
        raise ValueError(f"it is nested more than fl.limits.nesting = {limits.nesting} levels deep")
    if id(value) not in done:

        def inner(each: Any) -> Any:
            return _resolve(each, done, depth + 1)

        if isinstance(value, _Array):
            done[id(value)] = value.build(inner)
        elif isinstance(value, dict):
            done[id(value)] = {key: inner(each) for key, each in value.items()}
        else:
            done[id(value)] = type(value)(map(inner, value))
    return done[id(value)]
