"""Shuffled epochs from SeaweedFS on loopback. The server shares the machine's cores with every reader."""

import contextlib
import multiprocessing
import os
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from harness import Row, case, import_mosaic, rate, remove, seconds
from suites._loaders import length, rows_of, stack

import feedline as fl

sys.path.append(str(Path(__file__).parents[2] / "tests"))

TITLE = "Object stores"
BATCH, DELAY = 64, 0.03
NOTE = "Reader and server share the cores"
CAUSE = "Downloading takes most of the time, and feedline also checks and gathers what it downloads"
FRESH = multiprocessing.get_context("spawn")


def columns_of(count, width):
    pixels = np.random.default_rng(0).integers(0, 256, (count, width), np.uint8)
    return {"image": pixels, "label": np.arange(count)}


def delay_requests(listener, upstream):
    """Passes bytes on as they are, which takes less of the shared cores than a proxy that reads HTTP."""

    def pump(source, sink, delay):
        buffer = memoryview(bytearray(1 << 20))
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while count := source.recv_into(buffer):
                time.sleep(delay) if delay else None
                sink.sendall(buffer[:count])
            sink.shutdown(socket.SHUT_WR)

    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", upstream))
        for way in ((client, server, DELAY), (server, client, 0)):
            threading.Thread(target=pump, args=way, daemon=True).start()


@contextlib.contextmanager
def delayed(port):
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        process = FRESH.Process(target=delay_requests, args=(listener, port), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()


def write_for_peers(folder, count, width):
    from litdata.streaming.cache import Cache

    kinds = {"image": f"ndarray:uint8:{width}", "label": "int64"}
    chunks = Cache(str(folder / "LitData"), chunk_bytes="64MB")
    with import_mosaic().MDSWriter(out=str(folder / "Mosaic"), columns=kinds) as shards:
        for number, row in enumerate(rows_of(columns_of(count, width))):
            shards.write(row)
            chunks[number] = {"image": row["image"], "label": int(row["label"])}
    chunks.done()
    chunks.merge()


def peer_seconds(name, url, options, cache, workers, count):
    """A cold epoch. Each peer may download all of its shards at once."""
    import boto3
    import litdata.streaming.downloader
    from torch.utils.data import DataLoader

    os.environ.update({f"AWS_{key.upper()}": value for key, value in options.items()})
    os.environ.update(dict.fromkeys(("S3_ENDPOINT_URL", "AWS_ENDPOINT_URL"), options["endpoint"]))
    os.environ.update(AWS_DEFAULT_REGION=options["region"])
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting for this.
    boto3.client("s3")  # Its first use loads much, which is not timed.
    mosaic, start = import_mosaic(), time.perf_counter()
    if name == "Mosaic":
        dataset = mosaic.StreamingDataset(
            remote=url, local=cache, shuffle=True, batch_size=BATCH, predownload=count
        )
    else:
        dataset = litdata.StreamingDataset(url, cache_dir=cache, shuffle=True, max_pre_download=8)
    loader = DataLoader(
        dataset,
        BATCH,
        collate_fn=stack,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    assert sum(map(length, loader)) == count
    return time.perf_counter() - start


def epoch(url, options, cache, **order):
    return sum(map(length, fl.Loader(fl.open(url, options, cache), BATCH, **order or {"shuffle": True})))


def download(server, url, options, folder):
    """Every shard to a file, in ranges of 8 MiB, 32 at a time. Nothing is checked or decoded."""
    import obstore

    client = obstore.store.from_url(url, config=options, client_options={"allow_http": True})
    sizes = {name: size for name, size in server.listing(url).items() if name.startswith("data/")}

    def fetch(name, start):
        with open(folder / f"{Path(name).name}.{start}", "wb") as file:
            file.write(client.get_range(name, start=start, length=8 << 20))

    folder.mkdir()
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(fetch, *zip(*((name, at) for name in sizes for at in range(0, sizes[name], 8 << 20)))))


@case
def epochs(folder):
    from remote_support import S3Server, options_for

    count, width = 3_000, 110_000
    shape, cache, megabytes = (
        f"{count:,} rows of {width / 1000:.0f} kB",
        folder / "cache",
        count * width / 1e6,
    )
    with ProcessPoolExecutor(1, FRESH) as peers:
        written = peers.submit(write_for_peers, folder, count, width)
        with S3Server() as server, delayed(server.port) as slow:
            written.result()
            urls = {name: server.new_url(name) for name in ("feedline", "LitData", "Mosaic")}
            local = fl.write(columns_of(count, width), folder / "feedline")
            for name, url in urls.items():
                server.upload(folder / name, url)
            url = urls.pop("feedline")
            others = {server.port: {}, slow: {}}
            # Workers come first, because LitData is slower in those that are forked after it has downloaded.
            for workers, port, name in product((2, 0), others, urls):
                own = folder / f"cache-{name}-{port}-{workers}"
                # Now and then Mosaic's workers read a shard that is not whole, so they get another go.
                for _ in range(3):
                    remove(own)
                    run = peers.submit(
                        peer_seconds, name, urls[name], options_for(port), str(own), workers, count
                    )
                    if not isinstance(run.exception(), ValueError):
                        break
                others[port][name] = max(others[port].get(name, 0), megabytes / run.result())
                remove(own)
            for label, port in (("", server.port), (", 30 ms a request", slow)):
                options = options_for(port)
                plain = seconds(lambda o=options: download(server, url, o, cache), 5, lambda: remove(cache))
                ours = seconds(lambda o=options: epoch(url, o, cache), 5, lambda: remove(cache))
                limit = ("plain parallel download", megabytes / plain)
                yield Row(
                    f"Cold shuffled epoch, {shape}{label}",
                    "MB/s",
                    megabytes / ours,
                    others[port],
                    2,
                    limit,
                    NOTE,
                    CAUSE,
                )
            near, far = (
                fl.Loader(each, BATCH, shuffle=True) for each in (local, fl.open(url, options, cache))
            )
            limit = ("local store", rate(lambda: near, length))
            yield Row(f"Warm shuffled epoch, {shape}", "rows/s", rate(lambda: far, length), limit=limit)


@case
def windowed_order(folder):
    from remote_support import Proxy, S3Server

    with S3Server() as server, Proxy(server.port) as proxy:
        url, shares, firsts = server.new_url(), [], []
        rows = fl.concat([fl.write(columns_of(4_000, 50_000), folder / "part")] * 5)
        size = fl.write(rows, url, shard_size="256MB", storage_options=server.options).nbytes
        for rank in range(8):
            order = fl.order.Shuffled(window="256MB")
            dataset = fl.open(url, proxy.options, folder / "cache")
            loader = fl.Loader(dataset, BATCH, order=order, rank=rank, world_size=8)
            next(iter(loader))
            firsts.append(proxy.downloaded())
            assert sum(map(length, loader)) == len(dataset) // 8
            shares.append(proxy.downloaded() / (size / 8))
            proxy.seen.clear()
            remove(folder / "cache")
    yield Row("Windowed order, 1 GB, 8 ranks: most that a rank downloads", "shares", max(shares), target=1.5)
    yield Row("The same: most downloaded for the first batch", "MB", max(firsts) / 1e6)


@case
def default_order(folder):
    """Where a global shuffle stops fitting the cache, at a hundredth of the default limit and with small blocks."""
    from remote_support import Proxy, S3Server

    with S3Server() as server, Proxy(server.port) as proxy:
        for share in (0.8, 0.95, 1.1, 1.25):
            url, cache, found = server.new_url(), fl.Cache(folder / "cache", "100MB"), {}
            columns = columns_of(int(share * 2_000), 50_000)
            size = fl.write(columns, url, shard_size="400kB", storage_options=server.options).nbytes
            for window in (None, "10MB"):
                cache.clear()
                proxy.seen.clear()
                epoch(url, proxy.options, cache, order=fl.order.Shuffled(window=window))
                found[window] = proxy.downloaded() / size
            limit = ("windowed order", found["10MB"])
            yield Row(
                f"Global shuffle of {share:.0%} of the cache's limit, 8 rows a block",
                "copies downloaded",
                found[None],
                limit=limit,
            )
