"""The page and the notebook fragment. Neither has scripts, and neither loads anything."""

import html
import os
from importlib.resources import files

import numpy as np
import pyarrow as pa

from feedline.batch.retype import to_plain
from feedline.batch.types import type_name
from feedline.dataset.base import Dataset
from feedline.report.cells import cell, note, text
from feedline.report.summary import Summary, fetch_good, measure_text, summarise
from feedline.report.thumbnails import can_draw

_PAGE_BYTES, _QUICK_BYTES, _QUICK_ROWS = 4_000_000_000, 16_000_000, 2_000
_FRAGMENT_ROWS, _FRAGMENT_COLUMNS = 5, 40
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(dataset: Dataset, rows: int = 20) -> str:
    """A self-contained page. Its summaries cover all rows, or a random 4 GB of them."""
    name = os.path.basename(getattr(dataset, "path", "").rstrip("/")) or "Dataset"
    most = _quick_rows(dataset) if dataset.is_remote else max(1, _PAGE_BYTES // dataset.row_bytes)
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{html.escape(name)}</title></head>'
        f'<body style="margin: 2em">{_body(dataset, f"<h1>{text(name)}</h1>", rows, most, "")}</body></html>\n'
    )


def fragment(dataset: Dataset) -> str:
    """A shorter form for notebooks, which reads only a sample."""
    names, remark = dataset.schema.names, ""
    if len(names) > _FRAGMENT_COLUMNS:
        dataset, remark = dataset.select(names[:_FRAGMENT_COLUMNS]), f" shown of {len(names):,}"
    if dataset.is_remote or dataset.calls_python:  # Showing it must not start long work.
        return _body(dataset, "", _FRAGMENT_ROWS, 0, remark)
    return _body(dataset, "", _FRAGMENT_ROWS, _quick_rows(dataset), remark)


def _quick_rows(dataset: Dataset) -> int:
    return max(1, min(_QUICK_ROWS if dataset.is_remote else len(dataset), _QUICK_BYTES // dataset.row_bytes))


def _body(dataset: Dataset, heading: str, rows: int, summarised: int, remark: str) -> str:
    style = files(__package__).joinpath("style.css").read_text()
    facts = f"{_count(len(dataset), 'row')}, {_count(len(dataset.schema), 'column')}{remark}"
    columns = _columns(dataset, summarised) if summarised else ""
    return (
        f'<div class="feedline tex2jax_ignore mathjax_ignore"><style>{style}</style>{heading}'
        f"<p>{facts}</p>{columns}{_rows(dataset, min(rows, len(dataset)))}</div>"
    )


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _table(name: str, headers: list[str], rows: list[str]) -> str:
    head = "".join(f'<th scope="col">{header}</th>' for header in headers)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f'<table class="{name}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _rows(dataset: Dataset, count: int) -> str:
    schema: pa.Schema = dataset.schema
    data, bad = fetch_good(dataset, np.arange(count))
    columns, lines = [to_plain(data[name]) for name in schema.names], []
    good = iter(range(len(data)))
    for row in range(count):
        if row in bad:
            cells = f'<td class="bad" colspan="{len(schema)}">{text(bad[row])}</td>'
        else:
            index = next(good)
            cells = "".join(cell(column.slice(index, 1)) for column in columns)
        lines.append(f'<td class="number note">{row}</td>{cells}')
    headers = ["row", *(text(field.name) + note(type_name(field.type)) for field in schema)]
    drawable = any("binary" in name or "uint8[" in name for name in map(type_name, schema.types))
    hint = f"<p>{note('Thumbnails need Pillow: pip install pillow')}</p>" * (drawable and not can_draw())
    title = "Rows" if count == len(dataset) else f"First {_count(count, 'row')}"
    return f"<h2>{title}</h2>{hint}{_table('rows', headers, lines)}"


def _columns(dataset: Dataset, most_rows: int) -> str:
    summaries, read, bad = summarise(dataset, most_rows)
    basis = "From all rows." if read == len(dataset) else f"From a random sample of {_count(read, 'row')}."
    if any(sum(map(len, each.sample)) < each.measured and not each.labels for each in summaries):
        basis += " Histograms of many values are drawn from a sample of them."
    trouble = f' <span class="bad">{_count(bad, "row")} could not be read.</span>' if bad else ""
    lines = [
        f'<th scope="row">{text(field.name)}</th><td><div class="code">{text(type_name(field.type))}</div></td>'
        f'<td class="number">{each.nulls:,}{note(_share(each.nulls, read - bad)) if each.nulls else ""}</td>'
        f'<td class="number">{_range(each)}</td><td>{_chart(each)}</td>'
        for field, each in zip(dataset.schema, summaries)
    ]
    table = _table("columns", ["column", "type", "nulls", "range", "histogram"], lines)
    return f"<h2>Columns</h2><p>{note(basis)}{trouble}</p>{table}"


def _share(count: int, total: int) -> str:
    share = count / total
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _unit(summary: Summary) -> str:
    return "" if summary.measure == "values" else f" {summary.measure}"


def _range(summary: Summary) -> str:
    odd = note(f"{summary.not_finite:,} NaN or infinite") if summary.not_finite else ""
    if not summary.measured:
        return odd
    ends = [measure_text(end, summary) for end in (summary.low, summary.high)]
    return text(" to ".join(ends[: 1 + bool(summary.low != summary.high)]) + _unit(summary)) + odd


def _chart(summary: Summary) -> str:
    if not summary.measured:
        return ""
    if summary.labels:
        tallest = max(summary.labels.values())
        lines = (
            f'<span>{text(label) or note("empty")}</span><i style="width: {count / tallest:.1%}"></i>'
            + note(f"{count:,}")
            for label, count in summary.labels.most_common()
        )
        return f'<div class="labels">{"".join(lines)}</div>'
    starts, counts = summary.histogram()
    bars = []
    for start, count in zip(starts, counts.tolist()):
        title = f"from {measure_text(start, summary)}{_unit(summary)}: {_share(count, int(counts.sum()))}"
        height = max(count / counts.max(), 0.03 if count else 0)  # A rare value must still show.
        bars.append(f'<span title="{html.escape(title)}"><i style="height: {height:.1%}"></i></span>')
    ends = dict.fromkeys(note(measure_text(end, summary)) for end in (summary.low, summary.high))
    return f'<div class="bars">{"".join(bars)}</div><div class="axis">{"".join(ends)}</div>'
