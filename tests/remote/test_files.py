"""`fl.read` and `fl.export` on URLs."""

import dataclasses
import gc
import gzip
import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from remote_rows import flat, rows
from remote_support import every

import feedline as fl
from feedline.errors import AccessError, DestinationError, StaleInputError, UsageError
from feedline.source.base import Planned
from feedline.source.memory import as_source


def parquet(table, **options):
    pq.write_table(pa.table(table), sink := io.BytesIO(), **options)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *((f"rows.{suffix}", None) for suffix in ("parquet", "jsonl", "jsonl.gz", "h5", "npz")),
        ("shards", "parquet"),
        ("hf", "huggingface"),
    ],
)
def test_an_export_reads_back_through_faults(s3, proxy, name, format):
    url, proxy.fault = s3.new_url(name), every(4, "503", "drop")
    options = {"shard_size": "40kB"} if format else {}
    done = fl.export(rows(1000), url, format, storage_options=proxy.options, **options)
    assert (done.path, done.rows) == (url, 1000)
    assert all(each.startswith(name) for each in s3.listing(url.rpartition("/")[0]))
    proxy.fault = every(3, "cut", "503")
    assert flat([fl.stream(fl.read(url, storage_options=proxy.options))[:]]) == list(range(1000))


def test_an_exported_folder_is_what_other_tools_expect(s3, tmp_path):
    import datasets

    url = s3.new_url("hf")
    fl.export(
        {"train": rows(90), "test": rows(10)},
        url,
        "huggingface",
        shard_size="4kB",
        storage_options=s3.options,
    )
    loaded = datasets.load_from_disk(s3.download(url, tmp_path))
    assert list(loaded["train"]["id"]) == list(range(90)) and len(loaded["test"]) == 10


@pytest.mark.parametrize("options", [{"format": "parquet"}, {"layout": "hub"}], ids=str)
def test_a_folder_is_replaced_only_when_asked_and_only_if_it_is_ours(s3, options):
    url = s3.new_url("out")

    def export(data, **more):
        fl.export(data, url, storage_options=s3.options, **options, **more)

    export(rows(500), shard_size="10kB")
    with pytest.raises(DestinationError, match="mode='overwrite'"):
        export(rows(3))
    with pytest.raises(fl.RecordError):
        export(fl.stream({"n": [1, 999]}).as_source().cast({"n": "int8"}), mode="overwrite")
    assert len(fl.read(url, storage_options=s3.options).to_arrow()) == 500
    export(rows(3), mode="overwrite")
    assert fl.read(url, storage_options=s3.options).to_arrow()["id"].to_pylist() == [0, 1, 2]
    s3.put(f"{url}/README.md", b"my own words")
    with pytest.raises(DestinationError, match="holds README.md"):
        export(rows(4), mode="overwrite")


def test_tasks_elsewhere_export_to_a_bucket_without_a_shared_disk(s3):
    class Elsewhere:
        def run(self, job, partitions):
            job = dataclasses.replace(pickle.loads(pickle.dumps(job)), folder="/not/on/this/machine")
            return ((number, job(number, partition)) for number, partition in partitions.items())

        def everywhere(self, call):
            pickle.loads(pickle.dumps(call))()

    url, plan = s3.new_url("out"), as_source(rows(500)).plan(exact=True)
    source = Planned(dataclasses.replace(plan, engine=Elsewhere()))
    fl.export(source, url, "parquet", shard_size="10kB", storage_options=s3.options)
    assert len(s3.listing(url)) > 5
    assert flat([fl.stream(fl.read(url, storage_options=s3.options))[:]]) == list(range(500))


def test_an_export_cut_off_while_publishing_is_completed_by_the_rerun(s3, proxy):
    url = s3.new_url("out")
    proxy.fault = lambda request: "drop" if "/out/part-00002" in request.path else None
    with pytest.raises(ConnectionError):
        fl.export(
            rows(500),
            url,
            "parquet",
            shard_size="10kB",
            storage_options=proxy.options | {"retry_seconds": 0.1},
        )
    with pytest.raises(fl.errors.DataError, match=r"has \d+ of the \d+ shards"):
        fl.read(url, storage_options=s3.options)
    fl.export(rows(500), url, "parquet", shard_size="20kB", storage_options=s3.options)
    assert pq.read_table(io.BytesIO(s3.get(f"{url}/{min(s3.listing(url))}")))["id"][0].as_py() == 0
    assert len(fl.read(url, storage_options=s3.options).to_arrow()) == 500
    assert all(each.startswith("out/") for each in s3.listing(url.rpartition("/")[0]))


@pytest.mark.parametrize(
    "pattern",
    ["", "/", "/*.parquet", "/**/*.parquet", "/**", "/k=?/*", "/k=[2]", "/*/b.parquet", "/a[1].parquet"],
)
def test_folders_and_globs_find_what_they_find_locally(s3, tmp_path, pattern):
    names = [
        "a[1].parquet",
        "z é.parquet",
        "k=1/b.parquet",
        "k=2/b.parquet",
        "k=2/in/c.parquet",
        "k=2.parquet",
    ]
    for number, name in enumerate([*names, ".hidden/d.parquet", "k=1/.e.parquet"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(parquet({"n": [number]}))
    s3.upload(tmp_path, url := s3.new_url("in"))
    found = fl.read(url + pattern, storage_options=s3.options).to_arrow()
    assert found.equals(fl.read(f"{tmp_path}{pattern}").to_arrow())


def test_only_the_wanted_columns_are_downloaded(s3, proxy):
    url, noise = s3.new_url("t.parquet"), np.random.default_rng(0).random(400_000)
    s3.put(url, content := parquet({"small": np.zeros(len(noise), "int8"), "large": noise}))
    assert len(fl.read(url, storage_options=proxy.options).select("small").to_arrow()) == len(noise)
    assert proxy.downloaded(".parquet") < len(content) / 5


def test_a_large_compressed_file_takes_few_requests(s3, proxy):
    url, noise = s3.new_url("t.jsonl.gz"), np.random.default_rng(0).bytes(6_000_000).hex()
    texts = [noise[at : at + 4000] for at in range(0, len(noise), 4000)]
    s3.put(url, gzip.compress("".join(json.dumps({"t": text}) + "\n" for text in texts).encode(), 1))
    assert fl.read(url, storage_options=proxy.options).to_arrow()["t"].to_pylist() == texts
    assert len(proxy.seen) < 30


def test_a_bad_record_names_its_url_and_line(s3):
    s3.put(url := s3.new_url("t.csv"), b"n\n1\nx\n")
    with pytest.raises(fl.RecordError, match=f"{url}, line 3, column 'n'"):
        fl.read(url, columns={"n": "int32"}, storage_options=s3.options).to_arrow()
    with pytest.raises(FileNotFoundError, match=f"no file matches {url}x"):
        fl.read(url + "x", storage_options=s3.options)


def test_a_replaced_object_is_noticed(s3, tmp_path):
    s3.put(url := s3.new_url("t.parquet"), parquet({"n": [1, 2]}))
    source = fl.read(url, storage_options=s3.options)
    fl.write(source, tmp_path / "store")
    assert len(fl.write(fl.read(url, storage_options=s3.options), tmp_path / "store")) == 2
    s3.put(url, parquet({"n": [3, 4]}))
    with pytest.raises(StaleInputError, match=url):
        source.to_arrow()
    with pytest.raises(DestinationError, match="other inputs"):
        fl.write(fl.read(url, storage_options=s3.options), tmp_path / "store")


def test_a_shard_too_large_to_copy_leaves_the_old_export(s3, monkeypatch):
    fl.export(rows(3), url := s3.new_url("out"), "parquet", storage_options=s3.options)
    before = s3.listing(url)
    monkeypatch.setattr("feedline.exporters.job.MOST_COPIED_BYTES", 1000)
    with pytest.raises(UsageError, match="lower shard_size"):
        fl.export(rows(500), url, "parquet", mode="overwrite", storage_options=s3.options)
    assert s3.listing(url) == before != {}


def test_a_bulk_delete_that_fails_inside_a_good_answer(s3, proxy):
    def export(count):
        fl.export(rows(count), url, "parquet", mode="overwrite", storage_options=proxy.options)

    url, faults = s3.new_url("out"), iter(["keep InternalError", "keep SlowDown"])
    export(3)
    proxy.fault = lambda request: next(faults, None) if "?delete" in request.path else None
    export(5)
    assert not list(faults) and len(fl.read(url, storage_options=s3.options).to_arrow()) == 5
    faults = iter(["keep AccessDenied"])
    with pytest.raises(AccessError, match="AccessDenied"):
        export(7)


@pytest.mark.parametrize("name", ["t.jsonl", "t.arrow", "t.h5"])
def test_a_file_of_several_partitions_is_downloaded_about_once(s3, proxy, tmp_path, name):
    noise = np.random.default_rng(0).bytes(18_000_000).hex()
    table = pa.table({"text": [noise[at : at + 600] for at in range(0, len(noise), 600)]})
    if name == "t.arrow":
        with pa.ipc.new_file(tmp_path / name, table.schema) as writer:
            writer.write_table(table, 1500)
    else:
        fl.export(table, tmp_path / name)
    s3.put(url := s3.new_url(name), tmp_path / name)
    gc.disable()  # The proxy's threads would collect h5py's objects, and wait for its lock.
    try:
        stored = fl.write(fl.read(url, storage_options=proxy.options), tmp_path / "t.feed")
    finally:
        gc.enable()
    assert stored.to_arrow()["text"].to_pylist() == table["text"].to_pylist()
    assert proxy.downloaded(name) < 1.4 * (tmp_path / name).stat().st_size
