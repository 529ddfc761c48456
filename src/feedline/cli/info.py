"""Describe a store: its rows, columns, shards and rejects."""

import argparse
import json

from feedline.cli._terminal import count_text, place_text, print_table, printable, size_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="print JSON, with every rejected record")


def run(args: argparse.Namespace) -> None:
    from feedline.batch.types import type_name
    from feedline.store.local import read_manifest, read_rejects
    from feedline.store.storage import storage_at

    # `fl.open` would import Numba, which takes as long as all the rest.
    manifest = read_manifest(storage := storage_at(args.store))
    columns = {field.name: type_name(field.type) for field in manifest.schema}
    inputs = [path for write in manifest.writes for path in write["inputs"]]
    if args.json:
        facts = {
            "rows": manifest.rows,
            "bytes": manifest.bytes,
            "shards": len(manifest.shards),
            "columns": columns,
        }
        rejects = [reject for entry in manifest.rejects for reject in read_rejects(storage, entry)]
        print(json.dumps({**facts, "inputs": inputs, "rejects": rejects}, indent=2))
        return
    rows, shards = count_text(manifest.rows, "row"), count_text(len(manifest.shards), "shard")
    print(f"{place_text(args.store)}: {rows}, {size_text(manifest.bytes)} in {shards}")
    print_table(list(columns.items()))
    if inputs:
        others = sum(write["input_count"] for write in manifest.writes) - 1
        print(
            f"made from {printable(inputs[0])}"
            + (f" and {count_text(others, 'other file')}" if others else "")
        )
    if rejected := sum(entry.rows for entry in manifest.rejects):
        print(f"skipped {count_text(rejected, 'bad record')}; --json lists them")
