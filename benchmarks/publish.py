"""The latest results as docs/benchmarks.md, and the chart in the README."""

import json
import platform
import re
import tomllib
from collections import Counter
from importlib import import_module, metadata
from pathlib import Path

import harness
import table

from feedline.settings import thread_count

HERE = Path(__file__).resolve().parent
MARK = "<!-- What follows is written by `make benchmarks`. -->"
PACKAGES = (
    "datasets pylance litdata mosaicml-streaming grain webdataset torch polars duckdb pandas h5py pyspark"
)
PACKAGES += " tokenizers lark pillow numpy pyarrow numba"
LIBRARIES = "Hugging Face", "Lance", "LitData", "Mosaic", "Grain", "WebDataset", "PyTorch"
VERDICTS = "2x or more", "Less, but at 80% of the limit", "1x to 2x", "Slower"
HEADLINES = tomllib.loads((HERE / "headlines.toml").read_text())


def update_docs(suites, results, docs):
    sections, everything = [], {}
    for suite in suites:
        module, lines = import_module(f"suites.{suite}"), []
        for case in [f"{owner}.{name}" for owner, name in harness.CASES if owner == suite]:
            if not (path := results / f"{case}.json").exists():
                lines.append(f"| `{case}` was not run |" + " |" * 8)
                continue
            everything[case] = json.loads(path.read_text())
            lines += table.lines(everything[case])
        sections.append(f"## {module.TITLE}\n\n{table.header(module)}\n" + "\n".join(lines))
    page = docs / "benchmarks.md"
    method = page.read_text().partition(MARK)[0]
    page.write_text("\n\n".join([method + MARK, machine(), tally(everything), *sections]) + "\n")
    draw({label: everything[case][index] for label, (case, index) in HEADLINES.items()}, docs)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = (f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    versions = ", ".join([f"Python {platform.python_version()}", *packages])
    return f"Measured on {thread_count()} cores of {model[1] if model else 'an unnamed processor'}, with {versions}."


def verdict(row):
    if table.ratio(row) >= 2:
        return VERDICTS[0]
    if row["limit"] and table.advantage(row, row["limit"][1]) >= 0.8:
        return VERDICTS[1]
    return VERDICTS[2 if table.ratio(row) >= 1 else 3]


def tally(everything):
    counts = {"A data library": Counter(), "Polars, NumPy or another tool": Counter()}
    for row in (row for rows in everything.values() for row in rows if row["peers"]):
        is_library = any(name in table.ranked_peers(row)[0][0] for name in LIBRARIES)
        list(counts.values())[not is_library][verdict(row)] += 1
    lines = [["Timings whose best peer is", *VERDICTS], ["---", *["--:"] * len(VERDICTS)]]
    lines += [[peer, *(str(count[each]) for each in VERDICTS)] for peer, count in counts.items()]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{text}\n\nThe data libraries are {', '.join(LIBRARIES[:-1])} and {LIBRARIES[-1]}."


def draw(rows, docs):
    from matplotlib.figure import Figure

    ratios = [table.ratio(row) for row in rows.values()]
    figure = Figure((8.5, 0.9 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6fb0" if ratio >= 2 else "#c98a2b" for ratio in ratios]
    axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, (ratio, row) in enumerate(zip(ratios, rows.values())):
        shown = f"{ratio:.2g}x" if ratio < 10 else f"{ratio:.0f}x"
        axes.text(max(ratio, 1) * 1.07, place, f"{shown} {table.ranked_peers(row)[0][0]}", va="center")
    axes.set(xscale="log", xlim=(min(1, *ratios) / 1.05, max(ratios) * 12))
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1x", "2x", "5x", "10x", "20x", "50x", "100x"])
    axes.set_xlabel("Speed over the peer that is named, in the same run (amber: under 2x)")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(docs / "benchmarks.png", dpi=110)
