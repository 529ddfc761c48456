"""Check every byte of a store, and name the rows that any damage reaches."""

import argparse
import sys

import feedline as fl
from feedline.cli._terminal import count_text, place_text, printable, size_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")


def run(args: argparse.Namespace) -> int:
    from feedline.dataset.verify import find_damage
    from feedline.source.progress import progress_bar

    dataset = fl.open(args.store)
    with progress_bar("verifying", dataset.manifest.bytes, True) as advance:
        damages = list(find_damage(dataset, advance))
    for damage in damages:
        runs = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in damage.rows)
        effect = f"affected rows: {runs}" if runs else "no row is affected"
        print(printable(f"{damage.file} is damaged: {damage.reason}; {effect}"), file=sys.stderr)
    lost = sum(len(run) for damage in damages for run in damage.rows)
    if damages:
        print(
            f"{place_text(args.store)}: damaged; {lost:,} of {count_text(len(dataset), 'row')} cannot be read"
        )
    else:
        size = size_text(dataset.manifest.bytes)
        print(f"{place_text(args.store)}: ok, {count_text(len(dataset), 'row')} and {size} checked")
    return 1 if damages else 0
