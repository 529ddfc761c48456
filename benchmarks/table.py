"""Results as Markdown."""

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


def line(row):
    peers = ranked_peers(row)
    named = [f"{name} {figure(value)}" for name, value in peers]
    ratio = advantage(row, peers[0][1]) if peers else None
    target = limit = ""
    if row["target"]:
        met = ratio >= row["target"] if peers else advantage(row, row["target"]) >= 1
        target = (f"{row['target']:.3g}x" if peers else figure(row["target"])) + (
            "" if met else " **missed**"
        )
    if row["limit"]:
        limit = f"{advantage(row, row['limit'][1]):.0%} of {row['limit'][0]}"
    shown = "" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:,.0f}x"
    cells = [row["workload"], row["unit"], figure(row["feedline"]), *(named[:1] or [""]), shown, target]
    return "| " + " | ".join([*cells, ", ".join(named[1:]), limit, row["note"]]) + " |"
