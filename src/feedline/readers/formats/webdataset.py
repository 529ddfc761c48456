"""WebDataset: tar files in which neighbours of one name are a row, with a column for each suffix."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, offsets_from, to_numpy
from feedline.batch.retype import conform
from feedline.batch.texts import from_buffer
from feedline.batch.types import unify_schemas
from feedline.batch.values import from_values
from feedline.errors import BadRows
from feedline.kernels import tar
from feedline.readers.binary import check_expansion, check_row_size, expanded, parsing
from feedline.readers.ndarrays import Header, read_header
from feedline.settings import limits
from feedline.source.base import Source, reject_rows
from feedline.source.casting import Cast
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject, WrongGuess, numbered
from feedline.source.run import Threads

SUFFIXES = (".tar",)
_WINDOW_BYTES = 4 << 20
_TYPES = dict.fromkeys(("txt", "text", "transcript", "json", "jsn", "__key__"), pa.large_string())
_TYPES |= dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), pa.int64())


def read(files: list[InputFile], decode: bool = True) -> Source:
    """Suffixes that stand for text, whole numbers or NumPy arrays are decoded, unless `decode` is false."""
    return _Samples(files, decode)


@dataclass(repr=False)
class _Samples(Source):
    files: list[InputFile]
    decode: bool

    def plan(self, exact: bool) -> Plan:
        probes = [_Shard(file, file.size, self.decode, None) for file in self.files]
        if exact:
            results = Threads().run(_schemas, dict(enumerate(probes)))
            found = [each for _, schemas in results for each in schemas]
        else:
            first = islice(probes[0].read(lambda error: None), 1)
            found = [(block.data.schema, probes[0].file.path) for block in first]
        schema = unify_schemas(*zip(*found)) if found else pa.schema([("__key__", pa.large_string())])
        shards = [_Shard(file, file.size, self.decode, schema, not exact) for file in self.files]
        return Plan(schema, shards, ["webdataset", self.decode], self.files)


def _schemas(_: int, shard: Partition) -> list[tuple[pa.Schema, str]]:
    assert isinstance(shard, _Shard)
    return [
        (schema, shard.file.path)
        for schema in dict.fromkeys(b.data.schema for b in shard.read(lambda error: None))
    ]


@dataclass
class _Shard(Partition):
    file: InputFile
    size: int
    decode: bool
    schema: pa.Schema | None
    guessed: bool = False

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first, keys = 1, defaultdict[str, list[pa.Array]](list)
        with parsing(self.file, "tar", ValueError):
            for window in self._windows():
                data = _samples(*window)
                for name, column in zip(data.schema.names, data.columns):
                    keys[name].append(data[0].filter(column.is_valid()) if column.null_count else data[0])
                block = self._decoded(Block(data, numbered(self.file.path, first)), reject)
                first += len(data)
                if self.schema is not None:
                    both = [self.schema, block.data.schema]
                    if self.guessed and not unify_schemas(both, ["the first rows", self.file.path]).equals(
                        self.schema
                    ):
                        raise WrongGuess
                    block.data = conform(block.data, self.schema)
                yield block
            _check_together(keys)

    def _windows(self) -> Iterator[tuple[Array, Rows, Array]]:
        """Bytes of the file, with the members of the whole samples in them and their names."""
        rest, done, state = np.empty(0, np.uint8), 0, tar.MORE
        with expanded(self.file) as stream:
            while state == tar.MORE:
                check_row_size(self.file, "a sample", len(rest))
                data = allocate((len(rest) + max(_WINDOW_BYTES, len(rest)),), np.uint8)
                data[: len(rest)] = rest
                count = stream.readinto(data[len(rest) :])
                data = data[: len(rest) + count]
                check_expansion(self.file, done + len(data))
                members, names = np.empty((len(data) // 512 + 1, 7), np.int64), allocate(data.shape, np.uint8)
                found, stop, state = tar.scan(data, members, names)
                if state == tar.DAMAGED:
                    raise ValueError(f"the header at byte {done + stop:,} is damaged, or of an unknown kind")
                if state == tar.MORE and not count:
                    raise ValueError(f"it is cut short at byte {done + len(data):,}")
                if state == tar.MORE and found:  # The last sample may have more members.
                    found = np.flatnonzero(members[:found, tar.FIRST])[-1]
                    stop = members[found, tar.BEGIN]
                if found:
                    yield data, members[:found], names
                rest, done = data[stop:], done + stop
            while len(rest):  # A header that was wiped looks like the end.
                if rest.any():
                    raise ValueError(f"it goes on after its end mark at byte {done:,}")
                rest = np.frombuffer(stream.read(_WINDOW_BYTES), np.uint8)

    def _decoded(self, block: Block, reject: Reject) -> Block:
        for index, name in enumerate(block.data.schema.names if self.decode else ["__key__"]):
            while True:
                try:
                    block.data = block.data.set_column(index, name, _decode(name, block.data[index]))
                    break
                except BadRows as bad:
                    block = reject_rows(block, bad, reject)
        return block

    def fingerprint(self) -> str:
        return self.file.digest()


def _gathered(data: Array, starts: Rows, sizes: Rows) -> pa.Array:
    offsets = offsets_from(sizes)
    out = allocate((int(offsets[-1]),), np.uint8)
    tar.collect(data, np.ascontiguousarray(starts), offsets, out)
    return from_buffer(pa.large_binary(), offsets, out)


def _samples(data: Array, members: Rows, names: Array) -> pa.RecordBatch:
    _, starts, sizes, keys, dots, stops, first = members.T
    if (links := np.flatnonzero(sizes < 0)).size:
        name = names[keys[links[0]] : stops[links[0]]].tobytes()
        raise ValueError(f"{name!r} is a link; pack the files with tar --dereference --hard-dereference")
    rows, opens = np.cumsum(first) - 1, first.astype(np.bool_)
    columns = {"__key__": _gathered(names, keys[opens], (dots - keys)[opens])}
    suffixes = _gathered(names, dots + 1, stops - dots - 1).dictionary_encode()
    known, codes = np.unique(
        [each.decode().lower() for each in suffixes.dictionary.to_pylist()], return_inverse=True
    )
    codes = codes[to_numpy(suffixes.indices)[0]]
    if len(known) > limits.columns:
        raise ValueError(f"it has more suffixes than fl.limits.columns = {limits.columns:,}")
    for code, name in enumerate(known.tolist()):
        own = np.flatnonzero(codes == code)
        if (twice := np.flatnonzero(np.diff(rows[own]) == 0)).size or name in columns:
            key = columns["__key__"][rows[own[twice[0] if twice.size else 0]]].as_py()
            raise ValueError(f"the sample {key!r} has {name!r} twice")
        columns[name] = _gathered(data, starts[own], sizes[own])
        if len(own) <= rows[-1]:  # Samples that lack it get a null.
            places = np.full(rows[-1] + 1, -1)
            places[rows[own]] = np.arange(len(own))
            columns[name] = columns[name].take(pa.array(places, mask=places < 0))
    return pa.record_batch(columns)


def _check_together(keys: dict[str, list[pa.Array]]) -> None:
    """`keys` has those of the rows with each suffix. Rows of one key that share no suffix are one torn sample."""
    if len({sum(map(len, each)) for each in keys.values()}) < 2:
        return
    import pyarrow.compute as pc

    def repeated(name: str) -> pa.Array:
        counted = pa.chunked_array(keys[name]).value_counts()
        return counted.field("values").filter(pc.greater(counted.field("counts"), 1))

    torn = repeated("__key__")
    for name in keys.keys() - {"__key__"}:
        torn = torn.filter(pc.invert(pc.is_in(torn, repeated(name))))
    if len(torn):
        raise ValueError(
            f"the files of the sample {torn[0].as_py()!r} are not neighbours; pack them with tar --sort=name"
        )


def _decode(name: str, column: pa.Array) -> pa.Array:
    suffix = name.rpartition(".")[2]
    if suffix == "npy":
        return _arrays(name, column)
    if suffix not in _TYPES:
        return column
    text = Cast({name: pa.large_string()}).change(name, column)
    if _TYPES[suffix] == pa.large_string():
        return text
    import pyarrow.compute as pc

    return Cast({name: pa.int64()}).change(name, pc.ascii_trim_whitespace(text))


def _arrays(name: str, column: pa.Array) -> pa.Array:
    headers: dict[bytes, Header] = {}
    arrays, bad = [], {}
    for row, content in enumerate(column.to_pylist()):
        try:
            if content is not None:
                start = content[: content.index(b"\n", 10) + 1]
                header = headers[start] = headers.get(start) or read_header(io.BytesIO(start))
                content = np.frombuffer(content, header.dtype, offset=len(start))
                content = content.reshape(header.shape, order="F" if header.fortran else "C")
            arrays.append(content)
        except ValueError as error:
            bad[row] = f"expected a NumPy array of numbers or text: {error}"
    if bad:
        raise BadRows(bad, name)
    return from_values(name, arrays, stack=True)
