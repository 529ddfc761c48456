"""Convert files or a store to a store or an export."""

import argparse
import json
import re
from typing import Any

import feedline as fl
from feedline.cli._destination import add_destination, save
from feedline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="files, folders, globs, URLs or stores")
    add_destination(parser)
    parser.add_argument("--format", help="the format of SOURCE, if its name does not say")
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=TYPE",
        help="declare a type, such as id=string, image='uint8[3,32,32]' or boxes='base64:float32[num_boxes,4]'",
    )
    parser.add_argument("--names", metavar="A,B,...", help="the column names of files that have no header")
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of the format, such as encoding=cp1252",
    )
    parser.add_argument("--select", metavar="A,B,...", help="keep only these columns")
    parser.add_argument("--compression", help="zstd, for a store that will travel")
    parser.add_argument(
        "--to", metavar="FORMAT", help="export in this format, if the name of DEST does not say"
    )
    parser.add_argument("--layout", help="of an export: kdd2020 for HDF5; disk or hub for Hugging Face")
    parser.add_argument("--max-boxes", type=int, metavar="N", help="for --layout kdd2020 (default 128)")


def run(args: argparse.Namespace) -> None:
    columns = {name: _column_type(kind) for name, kind in _pairs(args.column, "--column NAME=TYPE")}
    options = {
        name.replace("-", "_"): _value(text) for name, text in _pairs(args.option, "--option NAME=VALUE")
    }
    if taken := options.keys() & {"path", "format", "columns", "names"}:
        raise UsageError(f"{min(taken)} is not an --option; see `feedline convert --help`")
    names = args.names.split(",") if args.names else None
    # The layout's own input is a TSV file whose tensors only that format decodes.
    raw_regions = (
        args.layout == "kdd2020" and not columns and all(".tsv" in path.lower() for path in args.sources)
    )
    format = args.format or ("kdd2020" if raw_regions else None)
    source = fl.read(args.sources, format=format, columns=columns or None, names=names, **options)
    if args.select:
        source = source.select(args.select.split(","))
    given = {name: getattr(args, name) for name in ("layout", "max_boxes", "compression")}
    export_as = args.to or ("huggingface" if args.layout in ("disk", "hub") else None)
    save(source, args, export_as, **{name: value for name, value in given.items() if value is not None})


def _pairs(arguments: list[str], usage: str) -> list[tuple[str, str]]:
    if odd := [argument for argument in arguments if "=" not in argument]:
        raise UsageError(f"expected {usage}, not {odd[0]!r}")
    return [argument.partition("=")[::2] for argument in arguments]


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text.replace("\\t", "\t")


def _column_type(text: str) -> Any:
    if not text.lower().startswith("base64"):
        return text
    match = re.fullmatch(r"base64:(\w+)\[(.+)\]", text, re.IGNORECASE)
    if not match:
        raise UsageError(f"write a base64 tensor as base64:float32[num_boxes,4], not {text!r}")
    axes = [axis.strip() for axis in match[2].split(",")]
    return fl.Base64(match[1], tuple(int(axis) if axis.lstrip("-").isdigit() else axis for axis in axes))
