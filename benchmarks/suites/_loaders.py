"""The same columns served by each library, as shuffled batches of NumPy arrays.

Each function stores the data its own way, and returns a function that starts an epoch. Columns are NumPy
arrays, lists of arrays (ragged, and padded in batches) or lists of text.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from harness import import_mosaic, rate, seconds

import feedline as fl

RANDOM = np.random.default_rng(0)
LANCE_SPEEDS = {}


def length(columns):
    return len(next(iter(columns.values())))


def is_ragged(values):
    return isinstance(values, list) and isinstance(values[0], np.ndarray)


def as_table(columns):
    """Tensors are flat, which is how the Arrow libraries read them fastest."""
    arrays = {}
    for name, values in columns.items():
        if is_ragged(values):
            offsets = np.cumsum([0, *(row.size for row in values)])
            arrays[name] = pa.LargeListArray.from_arrays(offsets, np.concatenate(values).ravel())
        elif isinstance(values, np.ndarray) and values.ndim > 1:
            arrays[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
        else:
            arrays[name] = values
    return pa.table(arrays)


def pad(rows, item_shape):
    out = np.zeros((len(rows), max(map(len, rows)), *item_shape), rows[0].dtype)
    for target, row in zip(out, rows):
        target[: len(row)] = row
    return out


def converter(columns):
    """From an Arrow table or record batch to a dict of arrays."""

    def convert(values, column):
        if isinstance(values, np.ndarray) and values.ndim == 1:
            return column.to_numpy(zero_copy_only=False)
        if not (isinstance(values, np.ndarray) or is_ragged(values)):
            return column.to_pylist()
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        flat = column.flatten().to_numpy()
        if isinstance(values, np.ndarray):
            return flat.reshape(-1, *values.shape[1:])
        items, offsets = flat.reshape(-1, *values[0].shape[1:]), column.offsets.to_numpy()
        edges = ((offsets - offsets[0]) // max(1, items[:1].size)).tolist()
        return pad([items[start:stop] for start, stop in pairwise(edges)], items.shape[1:])

    return lambda data: {name: convert(values, data.column(name)) for name, values in columns.items()}


def shuffled(count, size):
    order = RANDOM.permutation(count)
    return (order[start : start + size] for start in range(0, count, size))


def feedline(columns, folder, batch_size, **options):
    loader = fl.Loader(fl.write(columns, folder / "feedline"), batch_size, shuffle=True, **options)
    return lambda: loader


def hugging_face(columns, folder, batch_size):
    import datasets

    if not (folder / "hf").exists():
        datasets.Dataset(as_table(columns), fingerprint="benchmark").save_to_disk(folder / "hf")
    dataset, convert = datasets.load_from_disk(folder / "hf").with_format("arrow"), converter(columns)
    return lambda: (convert(dataset[rows.tolist()]) for rows in shuffled(len(dataset), batch_size))


def lance(columns, folder, batch_size):
    import lance

    table, convert = as_table(columns), converter(columns)

    def fetch(dataset, rows):
        taken = dataset.take(rows).combine_chunks().to_batches()[0]
        return [convert(taken.slice(start, batch_size)) for start in range(0, len(rows), batch_size)]

    # It is fastest with many batches for each take, but how many, and in which file format, depends on the rows.
    speeds = LANCE_SPEEDS.setdefault((folder, batch_size), {})
    for version in () if speeds else ("2.0", "stable"):
        path = folder / f"lance-{version}"
        dataset = lance.write_dataset(table, path, mode="overwrite", data_storage_version=version)
        for take in batch_size * 4 ** np.arange(10):
            rows = next(shuffled(len(table), take))
            took = seconds(partial(fetch, dataset, rows), 2)
            speeds[path, take] = len(rows) / took
            if took > 0.2 or take >= len(table):
                break
    path, take = max(speeds, key=speeds.get)
    dataset = lance.dataset(path)

    def epoch():
        with ThreadPoolExecutor(2) as pool:
            pending = []
            for rows in shuffled(len(table), take):
                pending.append(pool.submit(fetch, dataset, rows))
                if len(pending) > 2:
                    yield from pending.pop(0).result()
            for future in pending:
                yield from future.result()

    return epoch


def memmap(columns, folder, batch_size):
    """What a careful person writes by hand. It has no checksums, and holds only numbers."""
    readers = {}
    for name, values in columns.items():
        np.save(folder / f"{name}.npy", np.concatenate(values) if is_ragged(values) else values)
        flat = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
        if is_ragged(values):
            edges = np.cumsum([0, *map(len, values)]).tolist()
            readers[name] = lambda rows, flat=flat, edges=edges: pad(
                [flat[edges[row] : edges[row + 1]] for row in rows.tolist()], flat.shape[1:]
            )
        else:
            readers[name] = lambda rows, flat=flat: flat.take(rows, axis=0)
    count = length(columns)
    return lambda: (
        {name: read(rows) for name, read in readers.items()} for rows in shuffled(count, batch_size)
    )


def rows_of(columns):
    return ({name: values[row] for name, values in columns.items()} for row in range(length(columns)))


def stack(rows):
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def mosaic(columns, folder, batch_size):
    streaming = import_mosaic()
    kinds = {
        name: f"ndarray:{v.dtype}:{','.join(map(str, v.shape[1:]))}" if v.ndim > 1 else v.dtype.name
        for name, v in columns.items()
    }
    with streaming.MDSWriter(out=str(folder / "mosaic"), columns=kinds) as writer:
        for row in rows_of(columns):
            writer.write(row)
    dataset = streaming.StreamingDataset(local=str(folder / "mosaic"), shuffle=True, batch_size=batch_size)
    return torch_loader(dataset, batch_size)


def litdata(columns, folder, batch_size):
    import litdata
    from litdata.streaming.cache import Cache

    cache = Cache(str(folder / "litdata"), chunk_bytes="64MB")
    for number, row in enumerate(rows_of(columns)):
        cache[number] = {name: value if value.ndim else value.item() for name, value in row.items()}
    cache.done()
    cache.merge()
    return torch_loader(litdata.StreamingDataset(str(folder / "litdata"), shuffle=True), batch_size)


def webdataset(columns, folder, batch_size):
    import webdataset

    with webdataset.ShardWriter(str(folder / "wds-%03d.tar"), maxcount=5000, verbose=0) as writer:
        for number, row in enumerate(rows_of(columns)):
            writer.write({"__key__": str(number), **{name: value.tobytes() for name, value in row.items()}})

    def decode(row):
        return {name: np.frombuffer(row[name], v.dtype).reshape(v.shape[1:]) for name, v in columns.items()}

    shards = sorted(map(str, folder.glob("wds-*.tar")))
    return torch_loader(webdataset.WebDataset(shards, shardshuffle=100).shuffle(1000).map(decode), batch_size)


def grain(columns, folder, batch_size):
    """Over rows that are already in memory, which flatters it."""
    import grain

    batches = grain.MapDataset.source(list(rows_of(columns))).shuffle(0).batch(batch_size, batch_fn=stack)
    return lambda: batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def torch_loader(dataset, batch_size):
    from torch.utils.data import DataLoader

    loader = DataLoader(dataset, batch_size, collate_fn=stack, num_workers=2, persistent_workers=True)
    return lambda: loader


LIBRARIES = {"Hugging Face": hugging_face, "Lance": lance}
ROW_BY_ROW = {"Mosaic": mosaic, "LitData": litdata, "WebDataset": webdataset, "Grain": grain}


def rates(libraries, columns, folder, batch_size):
    """Lance gets one long spell, because its first take may last a good part of a second."""
    return {
        name: rate(make(columns, folder, batch_size), length, *((2, 1) if make is lance else ()))
        for name, make in libraries.items()
    }
