import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from remote_rows import flat, rows

import feedline as fl
from feedline.store import cached

RANK = """
import sys, feedline as fl
url, options, rank, limit = sys.argv[1], eval(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
dataset = fl.open(url, options, fl.Cache(limit=limit))
print("open", flush=True)
input()
print(*(row for batch in fl.Loader(dataset, 50, shuffle=True, rank=rank, world_size=2) for row in batch["id"]))
"""


def start_ranks(url, options, limit, count=2):
    commands = [[sys.executable, "-c", RANK, url, repr(options), str(rank), limit] for rank in range(count)]
    ranks = [
        subprocess.Popen(each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for each in commands
    ]
    assert [rank.stdout.readline() for rank in ranks] == ["open\n"] * count
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    return ranks


def held(folder):
    sizes = {}
    for file in Path(folder).rglob("*"):
        try:
            stat = file.stat()
        except FileNotFoundError:
            continue
        sizes[stat.st_ino] = stat.st_size * file.is_file()
    return sum(sizes.values())


def blocks(folder):
    return sorted(Path(folder).rglob("*.block"), key=lambda file: -file.stat().st_size)


@pytest.fixture
def packed(tmp_path):
    """A store that needs the cache, and no server."""
    return fl.write(rows(4000, 64), tmp_path / "packed", shard_size="110kB", compression="zstd").path


def test_the_cache_never_deletes_the_only_copy(s3, many, tmp_path):
    local = fl.write(rows(4000, 64, first=4000), tmp_path / "local", shard_size="110kB")
    (tmp_path / "feedline-blocks").mkdir()
    (tmp_path / "feedline-blocks/notes.block").write_text("mine")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    cache, others = fl.Cache(tmp_path, "600kB"), held(tmp_path)
    loader = fl.Loader(fl.mix([local, fl.open(many, s3.options, cache)], [1, 1]), 2000, shuffle=True)
    for _ in range(2):
        seen = []
        for batch in loader:
            seen += flat([batch])
            assert cache.nbytes <= 600_000
        assert sorted(seen) == list(range(8000))
    assert 100_000 < held(tmp_path) - others <= 600_000
    cache.clear()
    assert cache.nbytes == 0
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.parametrize("limit", ["1GB", "1MB"])
def test_ranks_share_one_cache(proxy, many, own_cache, limit):
    proxy.delay = 0.01
    ranks = start_ranks(many, proxy.options, limit)
    assert sorted(int(row) for rank in ranks for row in rank.communicate()[0].split()) == list(range(4000))
    assert held(own_cache) <= fl.Cache(limit=limit).limit
    downloads = [request.path for request in proxy.seen if request.path.endswith(".arrow")]
    assert limit == "1MB" or len(downloads) == len(set(downloads))


def test_a_killed_process_leaves_a_cache_that_works(s3, proxy, many, own_cache):
    proxy.fault = lambda request: "stall" if request.path.endswith(".arrow") and len(proxy.seen) % 2 else None
    (rank,) = start_ranks(many, proxy.options, "1GB", 1)
    while not any(request.fault for request in proxy.seen):
        time.sleep(0.01)
    rank.kill()
    rank.communicate()
    assert list(own_cache.rglob("*.lock"))
    half_written = own_cache / "feedline-blocks" / f"{'0' * 32}.part"
    half_written.write_bytes(bytes(500_000))
    assert flat([fl.open(many, s3.options, fl.Cache(limit="1MB"))[:]]) == list(range(4000))
    assert held(own_cache) <= 1_000_000 and not half_written.exists()


@pytest.mark.parametrize("harm", ["flip", "zero", "cut", "empty", "delete all"])
def test_a_damaged_cache_is_mended_from_the_source(s3, many, own_cache, harm):
    assert len(fl.open(many, s3.options).to_arrow()) == 4000
    for file in blocks(own_cache):
        content = file.read_bytes()
        half = len(content) // 2
        changed = {
            "flip": content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :],
            "zero": bytes(len(content)),
            "cut": content[:half],
        }
        file.unlink() if harm == "delete all" else file.write_bytes(changed.get(harm, b""))
    assert sorted(flat(fl.Loader(fl.open(many, s3.options), 100, shuffle=True))) == list(range(4000))


def test_the_folder_may_be_deleted_while_it_is_in_use(packed, own_cache):
    dataset = fl.open(packed)
    assert dataset[0]["id"] == 0
    subprocess.run(["rm", "-r", own_cache], check=True)
    assert flat([dataset[:]]) == list(range(4000))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_evicted_blocks_do_not_stay_mapped(packed, tmp_path):
    folder, most = tmp_path / "cache", 0
    dataset, descriptors = fl.open(packed, cache=fl.Cache(folder, "500kB")), len(os.listdir("/proc/self/fd"))
    for start in list(range(0, 4000, 100)) * 3:
        assert dataset[start]["id"] == start
        most = max(most, Path("/proc/self/maps").read_text().count(str(folder)))
    assert 2 < most <= 6
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 2


def test_a_cache_too_small_for_the_order_earns_a_warning(packed, tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "_HARMLESS_BYTES", 0)
    dataset = fl.open(packed, cache=fl.Cache(tmp_path / "cache", "300kB"))
    with pytest.warns(UserWarning, match=r"too small for this order.*Shuffled\(window="):
        assert flat(dataset[[row]] for row in range(0, 4000, 200)) == list(range(0, 4000, 200))


def test_an_unusable_cache_is_named(packed, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fl.errors.StorageError, match=f"cannot use the cache in {tmp_path}/file"):
        fl.open(packed, cache=tmp_path / "file")[0]
    for wrong in ({"limit": "lots"}, {"limit": 0}, {"folder": "s3://feedline/cache"}):
        with pytest.raises(fl.errors.UsageError):
            fl.Cache(**wrong)
