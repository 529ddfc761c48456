"""Rebuild the M4 split of CD-GraB (Cooper et al., 2023), and measure how much of its validation set leaks.

    python examples/m4_published_split.py Weekly-train.csv

That split deals overlapping windows at random. Use it only to match published figures: fl.series.splits
divides by time, and is measured here too.
"""

import argparse
import tempfile

import numpy as np

import feedline as fl

INPUT, OUTPUT, STRIDE = 20, 6, 3


def published_split(series, lengths):
    windows = fl.series.windows(series, INPUT, OUTPUT, STRIDE, scale="standard")
    places = windows.select(["series", "start"])[:]
    # It misses any window that ends exactly where its series does.
    kept = np.flatnonzero(places["start"] + INPUT + OUTPUT < lengths[places["series"]])
    np.random.RandomState(0).shuffle(kept)
    print(f"{len(kept):,} of {len(windows):,} windows")
    return windows.take(kept[: len(kept) * 9 // 10]), windows.take(kept[len(kept) * 9 // 10 :])


def report(name, train, valid, lengths):
    def steps(windows, first):
        """A number for each value in the windows, from their step `first` on."""
        places = windows.select(["series", "start"])[:]
        starts = places["series"] * lengths.max() + places["start"]
        return starts[:, None] + np.arange(first, INPUT + OUTPUT)

    seen, learnt = (np.isin(steps(valid, INPUT), steps(train, first)).mean() for first in (0, INPUT))
    print(f"{name}: {len(train):,} training and {len(valid):,} validation windows")
    print(
        f"  of the validation targets, {seen:.1%} lie in a training window and {learnt:.1%} are training targets"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    with tempfile.TemporaryDirectory() as folder:
        series = fl.write(fl.read(parser.parse_args().train, format="m4"), f"{folder}/m4.feed")
        lengths = np.array([len(row["values"]) for row in series])
        train, valid = published_split(series, lengths)
        print(
            "first (series, start):",
            *((int(row["series"]), int(row["start"])) for row in train.take(range(3))),
        )
        report("at random", train, valid, lengths)
        report("by time", *fl.series.splits(series, INPUT, OUTPUT, STRIDE)[:2], lengths)


if __name__ == "__main__":
    main()
