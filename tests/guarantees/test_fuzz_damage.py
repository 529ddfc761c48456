"""A damaged store gives the right values or a CorruptStoreError, and `feedline verify` notices."""

import json
import random
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import xxhash

import feedline as fl

ROWS = 1500


@pytest.fixture(scope="module")
def table():
    r = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "x": pa.FixedSizeListArray.from_arrays(r.random(ROWS * 64, np.float32), 64),
            "tokens": [r.integers(0, 999, r.integers(0, 60)) for _ in range(ROWS)],
            "text": [None if row % 9 == 0 else "word " * (row % 30) for row in range(ROWS)],
            "nested": [[{"flag": bool(row % 2), "tags": ["a"] * (row % 3)}] for row in range(ROWS)],
        }
    )


@pytest.fixture
def store(tmp_path, table):
    def refuse_last(row):
        if row["id"] == ROWS:
            raise fl.RecordError("a reject, so that there is a list of them")
        return True

    extra = table.slice(0, 1).set_column(0, "id", [[ROWS]])
    source = fl.write(pa.concat_tables([table, extra]), tmp_path / "all").as_source()
    fl.write(source.filter(refuse_last, rows=True), tmp_path / "store", on_error="skip", shard_size="300kB")
    return tmp_path / "store"


def damage(r, files):
    """Change the bytes of one or two files. None deletes a file."""
    path = r.choice(r.choice([list(files), [p for p in files if p.suffix != ".bin"]]))
    data, kind = (
        bytearray(files[path]),
        r.choice(["flip"] * 4 + ["cut", "grow", "zero", "swap", "move", "delete"]),
    )
    at, size = r.randrange(len(data)), r.choice([1, 8, 512, 65536])
    if kind == "swap":
        other = r.choice([each for each in files if each != path])
        return {path: files[other], other: files[path]}
    if kind == "flip":
        data[at] ^= 1 << r.randrange(8)
    elif kind == "cut":
        del data[at : r.choice([None, at + size])]
    elif kind == "grow":
        data[at:at] = r.randbytes(size)
    elif kind == "zero":
        data[at : at + size] = bytes(len(data[at : at + size]))
    elif kind == "move" and len(data) >= 2 * size:
        a, b = (size * block for block in r.sample(range(len(data) // size), 2))
        data[a : a + size], data[b : b + size] = data[b : b + size], data[a : a + size]
    return {path: None if kind == "delete" else bytes(data)}


def put(files):
    for path, data in files.items():
        path.unlink(missing_ok=True)  # A new file, since the old one may still be mapped.
        if data is not None:
            path.write_bytes(data)


@pytest.mark.parametrize("trials", [300, pytest.param(10_000, marks=pytest.mark.large)])
def test_random_damage(store, table, cli, trials):
    files = {path: path.read_bytes() for path in sorted(store.rglob("*.*"))}
    r, outcomes, clean = random.Random(trials), Counter(), fl.open(store)
    padded, rejects = clean.select("tokens")[:]["tokens"], clean.rejects
    while outcomes.total() < trials:
        changes = damage(r, files)
        if all(files[path] == data for path, data in changes.items()):
            continue
        put(changes)
        try:
            dataset, rows = fl.open(store), np.arange(ROWS)[r.randrange(ROWS) :][: r.choice([1, 50, ROWS])]
            assert dataset.take(rows).to_arrow().equals(table.take(rows))
            tokens = dataset.select("tokens")[rows]["tokens"]
            np.testing.assert_array_equal(tokens, padded[rows, : tokens.shape[1]])
            assert dataset.rejects == rejects
            outcomes["right values"] += 1
        except fl.CorruptStoreError as error:
            assert str(store) in error.shard
            outcomes["CorruptStoreError"] += 1
        if outcomes.total() % 10 == 0:
            assert cli("verify", store).returncode == 1
        put({path: files[path] for path in changes})
    print(f"\ndamage: {dict(outcomes)}")
    assert min(outcomes.values()) > trials / 10


def reseal(store, change):
    """Edit the manifest as a faulty or hostile writer would, with a checksum that matches."""
    document = json.loads((store / "manifest.json").read_text())
    del document["format"], document["checksum"]
    change(document)
    body = json.dumps(document)[1:].encode()
    head = f'{{"format": "feedline", "checksum": "{xxhash.xxh64_hexdigest(body)}",\n'
    (store / "manifest.json").write_bytes(head.encode() + body)


def test_a_manifest_cannot_point_outside_its_store(store):
    stem = min(store.glob("data/*")).stem
    shutil.copytree(store, store.with_name("other"))
    reseal(store, lambda document: document["shards"][0].update(stem=f"../../other/data/{stem}"))
    with pytest.raises(fl.CorruptStoreError, match="manifest.json"):
        fl.open(store)


@pytest.mark.parametrize(("key", "value"), [("version", 2), ("requires", ["teleport"])])
def test_a_store_from_the_future_is_refused(store, key, value):
    reseal(store, lambda document: document.update({key: value}))
    with pytest.raises(fl.FeedlineError, match="(version 2|'teleport').*upgrade"):
        fl.open(store)


def test_manifests_of_any_shape_give_only_our_errors(store):
    original, r = (store / "manifest.json").read_bytes(), random.Random(0)
    values = [None, -1, 0, 7, 2**39, 2**70, 1.5, "", "AAAA", [], [[]], [-1], [10**6], {}, [{}], True]

    def change(document):
        holder = r.choice(
            [document, document, r.choice(document["shards"]), document["rejects"][0], document["writes"][0]]
        )
        holder[r.choice(list(holder))] = r.choice(values)

    refused = 0
    for _ in range(200):
        (store / "manifest.json").write_bytes(original)
        reseal(store, change)
        try:
            dataset = fl.open(store)
            assert len(dataset[:200].rows) == min(200, len(dataset))
        except fl.FeedlineError:
            refused += 1
    assert refused > 50


def test_a_sidecar_that_lies_never_leads_outside_the_shard(store):
    original, r = (store / "manifest.json").read_bytes(), random.Random(0)
    shard, refused = min(store.glob("data/*")), 0
    sidecar = np.fromfile(store / "checksums" / f"{shard.stem}.bin", "<i8")
    for _ in range(200):
        words = sidecar.copy()
        words[r.randrange(len(words))] = r.choice(
            [-1, -(2**62), 2**62, 2**63 - 1, r.randrange(shard.stat().st_size)]
        )
        stem = shard.stem[:-16] + xxhash.xxh64_hexdigest(words.tobytes())
        put({shard.with_stem(stem): shard.read_bytes(), store / "checksums" / f"{stem}.bin": words.tobytes()})
        (store / "manifest.json").write_bytes(original)
        reseal(store, lambda document, stem=stem: document["shards"][0].update(stem=stem))
        try:
            fl.open(store).take(range(300)).to_arrow().validate()
        except fl.CorruptStoreError:
            refused += 1
    assert refused > 50
