"""Seeded random Arrow types and values."""

import datetime
import decimal

import pyarrow as pa

LEAVES = {
    pa.int8(): lambda r: r.randint(-128, 127),
    pa.uint16(): lambda r: r.randint(0, 65535),
    pa.int64(): lambda r: r.randint(-(2**63), 2**63 - 1),
    pa.uint64(): lambda r: r.randint(0, 2**64 - 1),
    pa.float32(): lambda r: r.randint(-1000, 1000) / 8,
    pa.float64(): lambda r: r.uniform(-1, 1) * 1e300,
    pa.bool_(): lambda r: r.random() < 0.5,
    pa.string(): lambda r: "".join(r.choices("aé漢 \n", k=r.randint(0, 9))),
    pa.string_view(): lambda r: "long enough to leave the view" * r.randint(0, 2),
    pa.large_binary(): lambda r: r.randbytes(r.randint(0, 300)),
    pa.binary(3): lambda r: r.randbytes(3),
    pa.date32(): lambda r: datetime.date.fromordinal(r.randint(1, 800_000)),
    pa.timestamp("ms"): lambda r: (
        datetime.datetime(2000, 1, 1) + datetime.timedelta(seconds=r.randint(0, 10**9))
    ),
    pa.decimal128(12, 3): lambda r: decimal.Decimal(r.randint(-(10**9), 10**9)) / 1000,
    pa.null(): lambda r: None,
}


def random_type(r, depth=0):
    shape = r.choice(
        ["leaf"] * (2 + 3 * depth) + ["list", "large", "fixed", "struct", "map", "view"] * (depth < 3)
    )
    if shape == "leaf":
        return r.choice(list(LEAVES))
    child = random_type(r, depth + 1)
    return {
        "list": lambda: pa.list_(child),
        "large": lambda: pa.large_list(child),
        "view": lambda: pa.list_view(child),
        "fixed": lambda: pa.list_(child, r.randint(1, 3)),
        "struct": lambda: pa.struct({"a": child, "b": random_type(r, depth + 1)}),
        "map": lambda: pa.map_(pa.string(), child),
    }[shape]()


def random_value(r, kind, nulls):
    if r.random() < nulls:
        return None
    if kind in LEAVES:
        return LEAVES[kind](r)
    if pa.types.is_struct(kind):
        return {field.name: random_value(r, field.type, nulls) for field in kind}
    if pa.types.is_map(kind):
        return [(f"k{i}", random_value(r, kind.item_type, nulls)) for i in range(r.randint(0, 3))]
    return [
        random_value(r, kind.value_type, nulls) for _ in range(getattr(kind, "list_size", r.randint(0, 4)))
    ]


def random_table(r, rows, columns):
    arrays = {}
    for number in range(columns):
        kind, nulls, skipped = random_type(r), r.choice([0, 0, 0.2]), r.randint(0, 9)
        arrays[f"c{number}"] = pa.array([random_value(r, kind, nulls) for _ in range(rows + skipped)], kind)[
            skipped:
        ]
    return pa.table(arrays)
