"""Steps: the changes to columns that Sources and Datasets share. Each is written once, on Chunks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import Pad
from feedline.batch.types import check_columns, numeric, plain_type, type_name
from feedline.errors import UsageError


class Step(ABC):
    recipe: Any
    """JSON that says what it does, or None if that is unknown."""
    calls_python = False
    """Whether it runs a user's function."""
    drops_rows = False
    block_rows: int | None = None
    """The most rows that a Source hands it at once."""

    @abstractmethod
    def schema(self, schema: pa.Schema) -> pa.Schema | None:
        """The schema after the step, or None if only running it can tell. It refuses what cannot work."""

    def narrow(self, request: Request) -> Request:
        """What to ask of the rows below, to answer `request`."""
        return request

    @abstractmethod
    def apply(self, chunk: Chunk, request: Request) -> Chunk: ...


class Select(Step):
    def __init__(self, names: Sequence[str]) -> None:
        if not names or len(set(names)) < len(names):
            raise UsageError(f"select needs one or more different columns, not {list(names)}")
        self.names = list(names)
        self.recipe = ["select", self.names]

    def schema(self, schema: pa.Schema) -> pa.Schema:
        check_columns(self.names, schema.names)
        return pa.schema([schema.field(name) for name in self.names])

    def narrow(self, request: Request) -> Request:
        return request.but(columns=self.names) if request.columns is None else request

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        names = self.names if request.columns is None else request.columns
        pads = {name: pad for name, pad in chunk.pads.items() if name in self.names}
        return Chunk({name: chunk.columns[name] for name in names}, pads)


class Rename(Step):
    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.new = dict(mapping)
        self.old = {new: old for old, new in self.new.items()}
        self.recipe = ["rename", self.new]

    def schema(self, schema: pa.Schema) -> pa.Schema:
        check_columns(list(self.new), schema.names)
        fields = [field.with_name(self.new.get(field.name, field.name)) for field in schema]
        if len({field.name for field in fields}) < len(fields):
            raise UsageError(f"renaming {self.new} would give two columns one name")
        return pa.schema(fields)

    def narrow(self, request: Request) -> Request:
        columns = request.columns and [self.old.get(name, name) for name in request.columns]
        return request.but(columns=columns, pads=_renamed(request.pads, self.old))

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        return Chunk(_renamed(chunk.columns, self.new), _renamed(chunk.pads, self.new))


def _renamed(entries: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    taken = set(names.values())
    return {
        names.get(name, name): entry for name, entry in entries.items() if name in names or name not in taken
    }


class SetPad(Step):
    def __init__(self, name: str, length: int | None, value: Any, side: str) -> None:
        if side not in ("left", "right"):
            raise UsageError(f"side must be 'left' or 'right', not {side!r}")
        if length is not None and length < 0:
            raise UsageError(f"length must not be negative, but is {length}")
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(value, int | float):
            raise UsageError(f"the padding value must be a number, not {value!r}")
        self.name, self.pad = name, Pad(None if length is None else int(length), value, side)
        self.recipe = ["pad", name, repr(self.pad)]

    def schema(self, schema: pa.Schema) -> pa.Schema:
        check_columns([self.name], schema.names)
        field = schema.field(self.name)
        form = numeric(plain_type(field.type))
        if not (form and form.ragged):
            kind = type_name(field.type)
            raise UsageError(f"only ragged columns of numbers are padded, and {self.name!r} is {kind}")
        self.pad.filler(form.dtype, self.name)
        return schema.set(schema.get_field_index(self.name), self.pad.attach(field))

    def narrow(self, request: Request) -> Request:
        return request.but(pads={self.name: self.pad, **request.pads})

    def apply(self, chunk: Chunk, request: Request) -> Chunk:
        return Chunk(chunk.columns, {**chunk.pads, self.name: self.pad})
