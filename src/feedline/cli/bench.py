"""Measure the rate that a store gives on this machine, and where the time goes.

The first pass also pays for reading the disk and verifying checksums; later passes show the steady rate.
"""

import argparse
import time
from typing import Any

import feedline as fl
from feedline.cli._terminal import count_text, place_text, print_table, size_text
from feedline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--batch-size", type=int, default=256, metavar="ROWS", help="default: %(default)s")
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="read only these")
    parser.add_argument("--output", default="numpy", choices=["numpy", "torch", "jax", "arrow"])
    parser.add_argument("--no-shuffle", action="store_true", help="read the rows as they are stored")
    parser.add_argument("--seconds", type=float, default=1, help="for each of the two passes; default: 1")


def _spell(loader: Any, seconds: float, repeat: bool) -> dict[str, float]:
    """The stats of `seconds` of loading, added up over epochs."""
    totals: dict[str, float] = {}
    end = time.perf_counter() + seconds
    while True:
        for _ in loader:
            if time.perf_counter() >= end:
                break
        totals = {name: totals.get(name, 0) + value for name, value in loader.stats.items()}
        if not repeat or time.perf_counter() >= end:
            return totals


def run(args: argparse.Namespace) -> None:
    from feedline.settings import thread_count

    dataset = fl.open(args.store)
    if not len(dataset):
        raise UsageError(f"{place_text(args.store)} has no rows to time")
    view = dataset.select(args.columns) if args.columns else dataset
    loader = fl.Loader(view, args.batch_size, shuffle=not args.no_shuffle, world_size=1, output=args.output)
    began = time.perf_counter()
    next(iter(loader))
    first_batch = time.perf_counter() - began
    print(
        f"{place_text(args.store)}: {count_text(len(dataset), 'row')}, {size_text(dataset.nbytes)}; "
        f"{'ordered' if args.no_shuffle else 'shuffled'} batches of {args.batch_size:,} "
        f"on up to {count_text(thread_count(), 'thread')}"
    )
    print(f"first batch after {first_batch * 1000:,.0f} ms")
    parts = {"order": "order_seconds", "fetch": "fetch_seconds", "convert": "convert_seconds"}
    table = [["", "rows/s", "batches/s", "of the store", *(f"time in {part}" for part in parts)]]
    for name, repeat in (("first pass", False), ("steady", True)):
        totals = _spell(loader, args.seconds, repeat)
        rows, batches = (totals[count] / totals["elapsed_seconds"] for count in ("rows", "batches"))
        work = sum(totals[key] for key in parts.values())
        shares = [f"{totals[key] / work:.0%}" for key in parts.values()]
        stored = size_text(rows * dataset.nbytes / len(dataset)) + "/s"
        table.append([name, f"{rows:,.0f}", f"{batches:,.0f}", "" if args.columns else stored, *shares])
    print_table(table)
