"""Encode programs, molecules or strings of any grammar as decision sequences and masks.

A store keeps the text and a few bytes a step. An export holds the dense arrays x and masks. As in SD-VAE's
dumps, programs are exported shuffled, as x_train and masks_train, and other strings in input order.
"""

import argparse
import os
import re
import sys
import tempfile
from typing import Any

import feedline as fl
from feedline.cli._destination import add_destination, list_rejects, save
from feedline.errors import UsageError

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl?|ndjson|parquet|arrow|feather)(\.\w+)?$", re.IGNORECASE)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="files with a string a line, or stores")
    add_destination(parser)
    parser.add_argument(
        "--grammar", required=True, metavar="programs|molecules|FILE", help="a FILE gives syntax-only masks"
    )
    parser.add_argument("--rules", metavar="FILE", help="your own grammar file for programs or molecules")
    parser.add_argument("--max-steps", type=int, metavar="T", help="80 for programs, 278 for molecules")
    parser.add_argument("--lossy", action="store_true", help="drop the digit of a positive charge")
    parser.add_argument("--no-spaces", action="store_true", help="refuse whitespace between a FILE's tokens")
    parser.add_argument("--column", metavar="NAME", help="read SOURCE as a table, and encode this column")
    parser.add_argument("--format", help="the format of SOURCE, if its name does not say")
    parser.add_argument("--phase", metavar="NAME", help="export the arrays as x_NAME and masks_NAME")
    order = parser.add_mutually_exclusive_group()
    order.add_argument("--seed", type=int, help="shuffle an export with this seed (0 for programs)")
    order.add_argument("--in-order", action="store_true", help="do not shuffle exported programs")


def run(args: argparse.Namespace) -> None:
    from feedline.exporters.export import export_format
    from feedline.readers.read import names_store
    from feedline.store.storage import is_url

    codec = _codec(args)
    is_table = args.column or all(names_store(path, None) for path in args.sources)
    if not (is_table or args.format) and any(map(_TABLE_NAME.search, args.sources)):
        print("feedline: taking each line as one string; for a table, add --column NAME", file=sys.stderr)
    source = fl.read(args.sources, format=args.format or (None if is_table else "text"))
    if not args.column and "text" not in source.schema.names:
        raise UsageError(f"say which column to encode with --column: {', '.join(source.schema.names)}")
    # In a grammar of the user's, the empty string may be a sentence.
    if not is_table and args.grammar in ("programs", "molecules"):
        source = source.filter(_is_not_empty, version=1)
    source = source.map(codec.compact(args.column or "text"))
    if not export_format(args.destination):
        if args.phase or args.seed is not None:
            raise UsageError("--phase and --seed are for exports; name DEST .h5, or shuffle with the Loader")
        save(source, args)
        return

    phase, seed = args.phase, args.seed
    if args.grammar == "programs":
        phase, seed = phase or "train", None if args.in_order else seed or 0
    names = {name: f"{name}_{phase}" if phase else name for name in ("x", "masks")}
    # Rows pass through a compact store, which is small and can be read in any order.
    folder = os.path.dirname(os.path.abspath(args.destination))
    beside = folder if os.path.isdir(folder) and not is_url(args.destination) else None
    with tempfile.TemporaryDirectory(prefix=".feedline-steps-", dir=beside) as scratch:
        path, compact = os.path.join(scratch, "steps"), source.select(["steps", "allowed"])
        steps = fl.write(compact, path, on_error="skip" if args.skip_bad else "raise")
        ordered = steps if seed is None else steps.shuffle(seed)
        save(ordered.map(codec.expand).rename(names), args)
        list_rejects(steps.rejects, args.destination, is_export=True)


def _codec(args: argparse.Namespace) -> Any:
    options = {} if args.max_steps is None else {"max_steps": args.max_steps}
    if args.lossy and args.grammar != "molecules":
        raise UsageError("--lossy is for --grammar molecules")
    if args.grammar == "molecules":
        return fl.grammar.molecules(args.rules, lossy=args.lossy, **options)
    if args.grammar == "programs":
        if args.no_spaces:
            raise UsageError("--no-spaces is for --grammar FILE")
        return fl.grammar.programs(args.rules, **options)
    if not os.path.exists(args.grammar):
        raise UsageError(
            f"--grammar takes programs, molecules or a file, and there is no file {args.grammar}"
        )
    if args.rules or not options:
        raise UsageError("--grammar FILE needs --max-steps, and takes no --rules")
    return fl.grammar.Codec(args.grammar, args.max_steps, spaces=not args.no_spaces)


def _is_not_empty(batch: fl.Batch) -> Any:
    from feedline.batch.arrays import offsets_of
    from feedline.source.transform import arrow_column

    offsets = offsets_of(arrow_column(batch, "text"))
    return offsets[1:] > offsets[:-1]
