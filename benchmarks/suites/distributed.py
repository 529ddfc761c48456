"""Resuming, ranks, waiting beside a training step, and the orders."""

import time

import numpy as np
from harness import Row, case, rate, seconds
from suites import _loaders

import feedline as fl

TITLE = "Distributed training, and orders that draw or learn"
RANDOM = np.random.default_rng(0)


def images(count=50_000):
    pixels = np.frombuffer(RANDOM.bytes(count * 3072), np.uint8).reshape(count, 3, 32, 32)
    return {"image": pixels, "label": RANDOM.integers(0, 10, count)}


def rows_a_second(loader):
    return rate(lambda: loader, _loaders.length, duration=0.25)


@case
def resume(folder):
    import grain

    part = fl.write({"id": np.arange(10**6, dtype=np.int32)}, folder / "part")
    dataset, steps = fl.concat([part] * 1000), (1, 7_000_000, 15_000_000)

    def resuming(order, step):
        loader = fl.Loader(dataset, 64, order=order)
        loader.set_epoch(3, step)
        state = loader.state_dict()

        def job():
            resumed = fl.Loader(dataset, 64, order=order)
            resumed.load_state_dict(state)
            next(iter(resumed))

        return seconds(job) * 1000

    def with_grain():
        batches = grain.MapDataset.range(10**9).shuffle(0).batch(64)
        iterator = iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))
        iterator.set_state({"next_index": steps[-1]})
        next(iterator)

    for name, window in (("global", None), ("windowed", "1GB")):
        slowest = max(resuming(fl.order.Shuffled(0, window), step) for step in steps)
        yield Row(f"Resume a billion-row {name} shuffle, to the first batch", "ms", slowest, target=10)
    yield Row(
        "Resume a billion-row shuffle, beside a peer",
        "ms",
        resuming(fl.order.Shuffled(0), steps[-1]),
        {"Grain": seconds(with_grain) * 1000},
        cause="Grain only computes the positions, and feedline also reads the rows",
    )


@case
def one_rank(folder):
    stored = fl.write(images(200_000), folder / "images")
    # The view repeats the rows, so that even one of 64 ranks has an epoch of a realistic length.
    for dataset in (stored.take(np.tile(np.arange(len(stored)), 12)), stored):
        loaders = {
            size: fl.Loader(dataset, 128, shuffle=True, rank=size - 1, world_size=size) for size in (1, 8, 64)
        }
        # In turns, so that a change in the machine's speed hits all alike.
        turns = [{size: rows_a_second(loader) for size, loader in loaders.items()} for _ in range(2)]
        best = {size: max(turn[size] for turn in turns) for size in loaders}
        for size in (8, 64):
            yield Row(
                f"Images on one of {size} ranks, {len(loaders[size]):,} steps an epoch",
                "rows/s",
                best[size],
                {"one process": best[1]},
                target=0.9,
                note="Beside feedline itself",
                cause="An epoch has a fixed cost, which shows when it lasts only milliseconds",
            )


@case
def waiting(folder):
    from torch.utils.data import DataLoader

    columns = images()
    loader = fl.Loader(fl.write(columns, folder / "images"), 128, shuffle=True)
    slices = [np.sort(rows) for rows in _loaders.shuffled(50_000, 128)]

    class InMemory:
        def __getitem__(self, rows):
            return {name: values[rows] for name, values in columns.items()}

    peers = [
        DataLoader(InMemory(), None, sampler=slices, num_workers=workers, persistent_workers=workers > 0)
        for workers in (0, 2)
    ]

    def hold_the_gil():
        end = time.perf_counter() + 0.002
        while time.perf_counter() < end:
            pass

    def share(batches, step):
        start, stepping = time.perf_counter(), 0
        for _ in batches:
            began = time.perf_counter()
            step()
            stepping += time.perf_counter() - began
        return 100 * (1 - stepping / (time.perf_counter() - start))

    for name, step in (("holds the GIL", hold_the_gil), ("releases the GIL", lambda: time.sleep(0.002))):
        peer = min(share(each, step) for each in peers for _ in range(2))
        ours = min(share(loader, step) for _ in range(2))
        yield Row(
            f"Waiting for images beside a 2 ms step that {name}", "%", ours, {"PyTorch, in memory": peer}
        )


@case
def drawn(folder):
    import torch

    columns = {"x": RANDOM.random((10**6, 20), np.float32), "label": RANDOM.geometric(0.3, 10**6)}
    dataset, weights = fl.write(columns, folder / "rows"), 1 / np.bincount(columns["label"])[columns["label"]]
    tensors = {name: torch.from_numpy(values) for name, values in columns.items()}

    def with_torch():
        draws = torch.multinomial(torch.from_numpy(weights), len(weights), replacement=True)
        return (
            {name: each.index_select(0, rows) for name, each in tensors.items()} for rows in draws.split(256)
        )

    peer = {"PyTorch, in memory": rate(with_torch, _loaders.length)}
    for order in (fl.order.Weighted(weights), fl.order.Balanced("label")):
        ours = rows_a_second(fl.Loader(dataset, 256, order=order))
        yield Row(f"{type(order).__name__} draws of 20 float32 and a label", "rows/s", ours, peer)
    peer = _loaders.rates({"Lance, global": _loaders.lance}, columns, folder, 256)
    ours = rows_a_second(fl.Loader(dataset, 256, order=fl.order.Shuffled(0, "32MB")))
    yield Row("Windowed shuffle of 20 float32 and a label", "rows/s", ours, peer)


@case
def by_length(folder):
    import datasets

    lengths = RANDOM.integers(1, 900, 50_000)
    columns = {
        "tokens": np.split(RANDOM.integers(0, 50_000, lengths.sum(), np.int32), np.cumsum(lengths)[:-1])
    }
    loader = fl.Loader(fl.write(columns, folder / "tokens"), order=fl.order.ByLength("tokens", 16_384))
    groups, convert = [batch.rows.tolist() for batch in loader], _loaders.converter(columns)
    peer = datasets.Dataset(_loaders.as_table(columns), fingerprint="benchmark").with_format("arrow")
    theirs = rate(lambda: (convert(peer[rows]) for rows in groups), _loaders.length)
    peers = {"Hugging Face, given the batches": theirs}
    return Row("Batches of 16,384 tokens, by length", "rows/s", rows_a_second(loader), peers)


def herding_vectors():
    vectors = RANDOM.random((10**6, 16))
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors - vectors.mean(axis=0)


def herd(loader):
    """One round. Gives the largest coordinate that the running sum over all ranks reaches."""
    sums = []
    for batch in loader:
        if loader.order.learns:
            loader.order.observe(batch["vector"])
        sums.append(batch["vector"].sum(axis=0))
    return float(np.abs(np.concatenate(sums).cumsum(axis=0)).max())


@case
def cd_grab(folder):
    dataset = fl.write({"vector": herding_vectors()}, folder / "vectors")
    loader = fl.Loader(dataset, 2, order=fl.order.CDGraB(0), rank="all", world_size=100)

    def one_round():
        for batch in loader:
            loader.order.observe(batch["vector"])

    return Row(
        "A CD-GraB round: a million vectors, 100 ranks, 2 rows a step", "s", seconds(one_round), target=1
    )


@case
def herding(folder):
    dataset = fl.write({"vector": herding_vectors()}, folder / "vectors")
    published = {5: (350, 6, 4.2, 2.6), 20: (350, 12, 8.5, 2.5), 100: (350, 24, 18, 2.3)}
    kinds = (fl.order.Partitioned, fl.order.PairBalance, fl.order.GraB, fl.order.CDGraB)
    for ranks, plotted in published.items():
        for kind, theirs in zip(kinds, plotted):
            loader = fl.Loader(dataset, 10_000 // ranks, order=kind(0), rank="all", world_size=ranks)
            bounds = [herd(loader) for _ in range(16 if loader.order.learns else 1)]
            workload = f"Herding bound after 15 rounds: {kind.__name__}, {ranks} ranks"
            yield Row(workload, "bound", bounds[-1], note=f"About {theirs} in the plot of Cooper et al.")
