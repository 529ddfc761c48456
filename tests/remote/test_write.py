import os
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.dataset
import pytest
from remote_rows import flat, rows, varied
from remote_support import KEY, SECRET, every

import feedline as fl
from feedline.errors import DestinationError, UnreachableError
from feedline.store import lease


def names_of(store):
    return {"manifest.json", *store.manifest.file_names()}


def test_a_bucket_gets_the_very_files_of_a_local_store(s3, tmp_path):
    url, table = s3.new_url("a b é%20#.feed"), varied(2000)
    local = fl.write(table, tmp_path / "local", shard_size="50kB")
    fl.write(table, url, shard_size="50kB", storage_options=s3.options, working_dir=tmp_path / "work")
    assert set(s3.listing(url)) == names_of(local)
    for name in names_of(local):
        assert s3.get(f"{url}/{name}") == (tmp_path / "local" / name).read_bytes()
    assert not os.listdir(tmp_path / "work")


def test_create_append_and_overwrite(s3, proxy):
    url = s3.new_url()

    def write(data, **options):
        return fl.write(data, url, storage_options=proxy.options, **options)

    write(rows(10))
    s3.put(f"{url}/notes.txt", b"mine")
    proxy.seen.clear()
    assert len(write(rows(10))) == 10
    assert {request.method for request in proxy.seen} <= {"GET", "HEAD"}
    with pytest.raises(DestinationError, match="other inputs"):
        write(rows(11))
    assert flat([write(rows(5, first=10), mode="append", compression="zstd")[:]]) == list(range(15))
    last = write(rows(3, first=7), mode="overwrite")
    assert flat([last[:]]) == [7, 8, 9]
    assert set(s3.listing(url)) == names_of(last) | {"notes.txt"}


@pytest.mark.parametrize("name", ["", "/photo.jpg", "/data/mine.arrow", "/manifest.json"])
def test_other_peoples_objects_are_left_alone(s3, name):
    url = s3.new_url()
    s3.put(url + name, b"precious")
    with pytest.raises(DestinationError, match="left alone"):
        fl.write(rows(5), url, mode="overwrite", storage_options=s3.options)
    assert s3.get(url + name) == b"precious" and len(s3.listing(url.rpartition("/")[0])) == 1


def test_bad_records_leave_the_old_store_or_are_listed(s3):
    url, source = s3.new_url(), fl.stream({"n": [*range(3000), 1 << 40]}).as_source().cast({"n": "int32"})
    old = fl.write(rows(5), url, storage_options=s3.options)
    with pytest.raises(fl.RecordError):
        fl.write(source, url, mode="overwrite", shard_size="2kB", storage_options=s3.options)
    assert set(s3.listing(url)) == names_of(old)
    fl.write(source, url, mode="overwrite", on_error="skip", storage_options=s3.options)
    assert [reject["line"] for reject in fl.open(url, s3.options).rejects] == [3001]


@pytest.mark.parametrize("fault", ["503", "drop", "lose"])
def test_writing_through_faults(s3, proxy, fault):
    url = s3.new_url()
    proxy.fault = every(2, fault)
    fl.write(rows(2500, 1000), url, shard_size="18MB", storage_options=proxy.options)
    stored = fl.open(url, s3.options)
    assert flat([stored[:]]) == list(range(2500))
    assert set(s3.listing(url)) == names_of(stored)


def uploads(proxy):
    return [
        each
        for each in proxy.seen
        if each.method == "PUT" and each.path.endswith(".arrow") and not each.fault
    ]


def parts(count):
    return pa.concat_tables(
        pa.table({"id": range(first, first + 1000)}) for first in range(0, 1000 * count, 1000)
    )


def test_a_write_whose_server_dies_resumes(s3, proxy):
    url, options = s3.new_url(), proxy.options | {"retry_seconds": 0.2}
    proxy.fault = lambda request: "drop" if len(uploads(proxy)) >= 25 else None
    with pytest.raises(UnreachableError):
        fl.write(parts(30), url, shard_size="9kB", storage_options=options)
    with pytest.raises(FileNotFoundError, match="not finished"):
        fl.open(url, s3.options)
    proxy.fault = lambda request: None
    proxy.seen.clear()
    stored = fl.write(parts(30), url, shard_size="9kB", storage_options=options)
    assert len(uploads(proxy)) < 25
    assert stored[:]["id"].tolist() == list(range(30_000))
    assert set(s3.listing(url)) == names_of(stored)


@pytest.mark.parametrize("moment", ["PUT .arrow", "PUT manifest.json", "POST delete"])
def test_a_killed_append_is_done_once_by_the_rerun(s3, proxy, moment):
    url, (method, ending) = s3.new_url(), moment.split()
    fl.write({"id": [0, 1]}, url, storage_options=s3.options)
    program = (
        f"import feedline as fl; fl.write({{'id': [2]}}, {url!r}, 'append', storage_options={proxy.options})"
    )
    proxy.fault = lambda request: (
        process.kill() or "drop" if request.method == method and request.path.endswith(ending) else None
    )
    process = subprocess.Popen([sys.executable, "-c", program])
    assert process.wait() == -9
    assert len(fl.open(url, s3.options)) == (3 if ending == "delete" else 2)
    stored = fl.write({"id": [2]}, url, "append", storage_options=s3.options)
    assert stored[:]["id"].tolist() == [0, 1, 2]
    assert set(s3.listing(url)) == names_of(stored)


def during(proxy, action):
    """Run `action` when the first shard is being uploaded, and give a list that gets its outcome."""
    outcomes, once = [], threading.Lock()

    def fault(request):
        if request.path.endswith(".arrow") and once.acquire(blocking=False):
            try:
                outcomes.append(action())
            except Exception as error:
                outcomes.append(error)

    proxy.fault = fault
    return outcomes


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_second_writer_is_refused(s3, proxy, monkeypatch, tmp_path, elsewhere):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.5)
    url = s3.new_url()

    def second():
        with monkeypatch.context() as machine:
            if elsewhere:
                machine.setattr("tempfile.tempdir", str(tmp_path))
            fl.write(rows(9), url, mode="overwrite", storage_options=s3.options)

    outcomes = during(proxy, second)
    assert len(fl.write(rows(5), url, storage_options=proxy.options)) == 5
    assert "another process is writing" in str(outcomes[0])


def test_the_lock_of_a_dead_machine_expires(s3, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    url = s3.new_url()
    s3.put(f"{url}/.unfinished/lock", b"0" * 32 + b" 17")
    assert names_of(fl.write(rows(5), url, storage_options=s3.options)) == set(s3.listing(url))


def test_a_writer_that_lost_its_lock_publishes_and_deletes_nothing(s3, proxy):
    url = s3.new_url()
    during(proxy, lambda: s3.put(f"{url}/.unfinished/lock", b"someone else"))
    with pytest.raises(DestinationError, match="taken over"):
        fl.write(rows(5), url, storage_options=proxy.options)
    assert "manifest.json" not in s3.listing(url)
    assert s3.get(f"{url}/.unfinished/lock") == b"someone else"
    assert not any(request.method in ("POST", "DELETE") for request in proxy.seen)


def test_no_credential_is_kept_or_shown(s3, many, own_cache):
    url = s3.new_url()
    stored = fl.write(fl.read(many, storage_options=s3.options), url, storage_options=s3.options)
    texts = [
        s3.get(f"{url}/manifest.json"),
        repr([stored, vars(stored), fl.Loader(stored, 4).state_dict()]).encode(),
    ]
    texts += [file.read_bytes() for file in own_cache.rglob("*.*")]
    assert not any(secret.encode() in text for secret in (KEY, SECRET) for text in texts)


def test_a_compressed_store_is_smaller_and_other_tools_read_it(tmp_path, own_cache, cli):
    table = pa.table({"id": range(200_000), "text": [f"row {i % 100} " * 9 for i in range(200_000)]})
    plain, packed = (
        fl.write(table, tmp_path / "plain"),
        fl.write(table, tmp_path / "packed", compression="zstd"),
    )
    assert packed.manifest.bytes < plain.manifest.bytes / 5
    assert packed.nbytes == pytest.approx(plain.nbytes, rel=0.01)
    assert packed.manifest.requires == ["zstd"] and plain.manifest.requires == []
    assert (
        pyarrow.dataset.dataset(tmp_path / "packed/data", format="arrow").to_table().to_pydict()
        == table.to_pydict()
    )
    assert fl.open(tmp_path / "packed").to_arrow().equals(table)
    assert fl.Cache(own_cache).nbytes > 0.99 * plain.nbytes
    assert cli("verify", tmp_path / "packed").returncode == 0
    with pytest.raises(DestinationError):
        fl.write(table, tmp_path / "plain", compression="zstd")
    with pytest.raises(ValueError, match="'zstd' or None"):
        fl.write(table, tmp_path / "other", compression="gzip")
