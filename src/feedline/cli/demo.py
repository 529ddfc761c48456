"""Make some raw data, convert it to a store, and time shuffled batches from it."""

import argparse
import base64
import tempfile
import time
from pathlib import Path

import feedline as fl
from feedline.cli._terminal import brief, print_table, size_text
from feedline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=20_000, help="how many records to make (default 20,000)")


def run(args: argparse.Namespace) -> None:
    if args.rows < 1:
        raise UsageError(f"--rows must be at least 1, not {args.rows}")
    with tempfile.TemporaryDirectory(prefix="feedline-demo-") as name:
        folder = Path(name)
        # A first, tiny run compiles the kernels, so that the rates below are those of every later run.
        _make_records(folder / "tiny.tsv", 8)
        list(fl.Loader(_convert(folder / "tiny.tsv"), batch_size=2, shuffle=True))

        raw = folder / "regions.tsv"
        _make_records(raw, args.rows)
        size = raw.stat().st_size
        print(f"Made {args.rows:,} records of random region features: {size_text(size)} of base64 TSV.")

        start = time.perf_counter()
        dataset = _convert(raw)
        seconds = time.perf_counter() - start
        print(f"Converted them to a checksummed store in {seconds:.2f} s: {size_text(size / seconds)}/s.")

        loader = fl.Loader(dataset, batch_size=64, shuffle=True, seed=0)
        batch = next(iter(loader))
        print("The first shuffled batch:")
        shown = {**batch, "mask('features')": batch.mask("features"), "rows": batch.rows}
        print_table([(column, brief(values)) for column, values in shown.items()])

        start, rows, epochs = time.perf_counter(), 0, 0
        while (seconds := time.perf_counter() - start) < 1:
            rows += sum(len(batch.rows) for batch in loader)
            epochs += 1
        print(f"Served {epochs:,} shuffled, padded epochs in {seconds:.2f} s: {rows / seconds:,.0f} rows/s.")


def _make_records(path: Path, count: int) -> None:
    import numpy as np

    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"image_id\tnum_boxes\tboxes\tfeatures\tlabel\n")
        for row, boxes in enumerate(random.integers(1, 9, count)):
            tensors = [
                base64.b64encode(random.random((boxes, width), np.float32).tobytes()) for width in (4, 256)
            ]
            file.write(b"%d\t%d\t%s\t%d\n" % (row, boxes, b"\t".join(tensors), row % 10))


def _convert(path: Path) -> fl.Dataset:
    columns = {
        "boxes": fl.Base64("float32", ("num_boxes", 4)),
        "features": fl.Base64("float32", ("num_boxes", 256)),
    }
    return fl.write(fl.read(path, columns=columns), path.with_suffix(".feed"), progress=True)
