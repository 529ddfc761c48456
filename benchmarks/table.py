"""Results as Markdown."""

from itertools import groupby

WAYS = ("Small, Python", "Small, command", "Large, Python", "Large, command")
HEADER = (
    "| Workload | Unit | feedline | Best peer | Ratio | Target | Other peers | Limit | Note |\n"
    "| --- | --- | --: | --- | --: | --- | --- | --- | --- |"
)


def figure(value):
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def advantage(row, other):
    """How many times better feedline is than another figure."""
    return row["feedline"] / other if row["unit"].endswith("/s") else other / row["feedline"]


def ranked_peers(row):
    return sorted(row["peers"].items(), key=lambda peer: advantage(row, peer[1]))


def ratio(row):
    return advantage(row, ranked_peers(row)[0][1]) if row["peers"] else None


def misses_target(row):
    if not row["target"]:
        return False
    return ratio(row) < row["target"] if row["peers"] else advantage(row, row["target"]) < 1


def falls_short(row):
    return misses_target(row) or (bool(row["peers"]) and ratio(row) < 2)


def remarks(row):
    shown = [row["note"], row.get("cause", "") if falls_short(row) else ""]
    text = ". ".join(remark[0].upper() + remark[1:].rstrip(".") for remark in shown if remark)
    return text.replace("Feedline", "feedline")


def line(row):
    named = [f"{name} {figure(value)}" for name, value in ranked_peers(row)]
    shown = target = limit = ""
    if named:
        shown = f"{ratio(row):.2f}x" if ratio(row) < 10 else f"{ratio(row):,.0f}x"
    if row["target"]:
        target = f"{row['target']:.3g}x" if named else figure(row["target"])
        target += " **missed**" if misses_target(row) else ""
    if row["limit"]:
        limit = f"{advantage(row, row['limit'][1]):.0%} of {row['limit'][0]}"
    cells = [row["workload"], row["unit"], figure(row["feedline"]), *(named[:1] or [""]), shown, target]
    return "| " + " | ".join([*cells, ", ".join(named[1:]), limit, remarks(row)]) + " |"


def grid_line(rows):
    def cell(row):
        if not row["peers"]:
            return figure(row["feedline"])
        name, value = ranked_peers(row)[0]
        return f"{figure(row['feedline'])}, {name} {figure(value)}: **{ratio(row):.1f}x**"

    limits = [f"{advantage(row, row['limit'][1]):.0%} of {row['limit'][0]}" for row in rows if row["limit"]]
    said = dict.fromkeys(filter(None, map(remarks, rows)))
    return "| " + " | ".join([rows[0]["workload"], *map(cell, rows), "".join(limits), ". ".join(said)]) + " |"


def header(suite):
    if not hasattr(suite, "GRID"):
        return HEADER
    return f"{suite.GRID}\n\n| Workload | {' | '.join(WAYS)} | Limit | Note |\n|" + " --- |" * (len(WAYS) + 3)


def lines(rows):
    if not any(row.get("way") for row in rows):
        return list(map(line, rows))
    return [grid_line(list(ways)) for _, ways in groupby(rows, lambda row: row["workload"])]
