"""Show the first rows of a store."""

import argparse
import base64
import json
import math
from pathlib import Path
from typing import Any

import feedline as fl
from feedline.cli._terminal import brief, count_text, place_text, print_table, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("-n", "--rows", type=int, default=5, help="how many (default 5)")
    parser.add_argument("--start", type=int, default=0, metavar="ROW", help="the first one (default 0)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print whole values as JSON, with bytes in base64")
    form.add_argument("--html", metavar="FILE", help="write a page with samples and a summary of each column")


def run(args: argparse.Namespace) -> None:
    dataset = fl.open(args.store)
    if args.html:
        from feedline.report import page

        Path(args.html).write_text(page(dataset), encoding="utf-8")
        print(f"wrote {printable(args.html)}")
        return
    shown = range(len(dataset))[args.start :][: max(args.rows, 0)]
    rows = dataset.take(shown)
    if args.json:
        print("[" + ",\n ".join(json.dumps(_for_json(row)) for row in rows) + "]")
        return
    print(f"{place_text(args.store)}: {count_text(len(dataset), 'row')}")
    for position, row in zip(shown, rows):
        print(f"row {position}")
        print_table([(name, brief(value)) for name, value in row.items()])


def _for_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _for_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers.
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
