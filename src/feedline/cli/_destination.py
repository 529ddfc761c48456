"""What the commands that make a store or an export have in common."""

import argparse
import sys
import time
from typing import Any

import feedline as fl
from feedline.cli._terminal import count_text, printable
from feedline.errors import UsageError

_SHOWN_REJECTS = 10


def add_destination(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "destination", metavar="DEST", help="a store, or an export if named .h5, .parquet, .jsonl or .npz"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave out bad records, and list them")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--overwrite", action="store_true", help="replace DEST, once the new one is complete")
    mode.add_argument("--append", action="store_true", help="add the rows to the store DEST")
    parser.add_argument("--shard-size", metavar="SIZE", help="such as 500MB")


def save(source: Any, args: argparse.Namespace, export_as: str | None = None, **options: Any) -> None:
    """Write or export `source` as the arguments say, and print what came of it."""
    from feedline.exporters.export import export_format

    start, destination = time.perf_counter(), args.destination
    options |= {"shard_size": args.shard_size} if args.shard_size else {}
    options |= {"on_error": "skip" if args.skip_bad else "raise", "progress": True}
    options["mode"] = "overwrite" if args.overwrite else "append" if args.append else "create"
    if is_export := bool(export_as or export_format(destination)):
        exported = fl.export(source, destination, format=export_as, **options)
        rows, rejects = exported.rows, exported.rejects
    elif destination.lower().endswith((".csv", ".tsv", ".json", ".txt", ".npy", ".tar", ".xlsx")):
        raise UsageError(
            f"feedline does not export {destination}; name it .parquet, .jsonl, .h5, .npz or .feed"
        )
    elif unknown := options.keys() - {"shard_size", "on_error", "progress", "mode", "compression"}:
        raise UsageError(f"--{min(unknown).replace('_', '-')} is for exports; name DEST .h5 or give --to")
    else:
        dataset = fl.write(source, destination, **options)
        rows, rejects = len(dataset), dataset.rejects
    print(f"{printable(destination)}: {count_text(rows, 'row')} in {time.perf_counter() - start:.2f} s")
    list_rejects(rejects, destination, is_export)


def list_rejects(rejects: list[dict[str, Any]], destination: str, is_export: bool) -> None:
    if rejects:
        print(f"skipped {count_text(len(rejects), 'bad record')}:", file=sys.stderr)
        # An export has nowhere to keep them, so this is the only list.
        for reject in rejects if is_export else rejects[:_SHOWN_REJECTS]:
            print(" ", printable(str(fl.RecordError(**reject))), file=sys.stderr)
        if not is_export and len(rejects) > _SHOWN_REJECTS:
            print(f"  all are in: feedline info {printable(destination)} --json", file=sys.stderr)
