"""Put counterparts from two tables or folders on one row, matched by name less suffix."""

import argparse
from typing import Literal

import feedline as fl
from feedline.cli._destination import add_destination, save
from feedline.cli._terminal import printable
from feedline.errors import DataError

_SIDES = ("LEFT", "RIGHT")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "left", metavar="LEFT", help="a table, a store, or a folder of files; it sets the order"
    )
    parser.add_argument("right", metavar="RIGHT", help="likewise")
    add_destination(parser)
    add = parser.add_argument
    add("--names", nargs=2, metavar=_SIDES, default=["left", "right"], help="the prefixes of the columns")
    add("--suffixes", nargs=2, metavar=_SIDES, help="such as: .hip .cu,.cuh (by default any last suffix)")
    add("--on", nargs="+", metavar="COLUMN", default=["filename"], help="has the names; one, or one a side")
    add("--key", choices=["path", "name"], default="path", help="compare whole paths, or last components")
    add(
        "--duplicates",
        choices=["error", "first", "prefer", "skip", "all"],
        default="error",
        help="for a repeated key: stop, keep the first row or the earliest suffix, leave it out, or keep all",
    )
    add("--unmatched", choices=["drop", "keep"], default="drop", help="left rows that have no partner")
    add(
        "--columns", nargs="+", metavar="COLUMN", help="carry only the names and these, where a side has them"
    )
    add("--formats", nargs=2, metavar=_SIDES, default=[None, None], help="where the names do not tell")
    add("--text", action="store_true", help="keep the content of files as UTF-8 text, and not as bytes")
    add("--report", metavar="FILE", help="list what became of every row, in a .jsonl or .parquet file")


def run(args: argparse.Namespace) -> None:
    from feedline.batch.types import check_columns
    from feedline.pairing.side import open_side

    on = args.on * 2 if len(args.on) == 1 else args.on
    sides = list(map(open_side, (args.left, args.right), args.formats))
    if args.columns:
        check_columns(args.columns, sorted({name for side in sides for name in side.schema.names}))
        sides = [
            side.select(
                [name for name in dict.fromkeys([own, *args.columns]) if name in side.schema.names] or own
            )
            for side, own in zip(sides, on)
        ]
    suffixes = args.suffixes and [[each.strip() for each in side.split(",")] for side in args.suffixes]
    on_error: Literal["raise", "skip"] = "skip" if args.skip_bad else "raise"
    pairs = fl.pair(
        sides[0], sides[1], args.names, on, suffixes, args.key, args.duplicates, args.unmatched, on_error
    )
    found = pairs.report.paired or args.unmatched == "keep"
    if found:
        texts = {f"{name}_content": "string" for name in args.names if args.text}
        texts = {name: kind for name, kind in texts.items() if name in pairs.schema.names}
        save(pairs.cast(texts) if texts else pairs, args)
    print("\n".join(map(printable, str(pairs.report).splitlines())))
    if args.report:
        fl.export(pairs.report.to_arrow(), args.report, mode="overwrite" if args.overwrite else "create")
    if not found:
        raise DataError(f"no rows pair, so {args.destination} was not written")
