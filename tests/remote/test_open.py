import multiprocessing
import os
import pickle
import time
import traceback

import numpy as np
import pyarrow as pa
import pytest
from remote_rows import checked_ids, flat, rows, varied
from remote_support import KEY, SECRET, every

import feedline as fl
from feedline.errors import AccessError, UnreachableError, UsageError


def is_shard(request):
    return request.path.endswith(".arrow")


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("table", [varied(3000), varied(0), varied(50).select(["nothing"])], ids=len)
def test_every_type_comes_back(s3, table, compression):
    url = s3.new_url()
    fl.write(table, url, shard_size="60kB", compression=compression, storage_options=s3.options)
    assert fl.open(url, s3.options).to_arrow().equals(table)


def test_opening_reads_the_manifest_and_a_row_reads_one_range(proxy, wide):
    dataset = fl.open(wide, proxy.options)
    assert [request.path.rpartition("/")[2] for request in proxy.seen] == ["manifest.json"]
    assert flat([dataset[[2000, 2001]]]) == [2000, 2001]
    assert len(proxy.seen) == 3
    assert proxy.downloaded() < 5_000_000


def test_an_epoch_downloads_everything_once_and_a_later_run_nothing(proxy, wide):
    dataset = fl.open(wide, proxy.options)
    cold = flat(fl.Loader(dataset, 50, shuffle=True))
    assert sorted(cold) == list(range(6000))
    assert proxy.downloaded() < 1.04 * dataset.nbytes
    assert not dataset.is_remote
    proxy.seen.clear()
    assert flat(fl.Loader(fl.open(wide, proxy.options), 50, shuffle=True)) == cold
    assert proxy.downloaded() == 0


def test_the_order_and_the_state_are_those_of_a_local_copy(s3, many, tmp_path):
    remote, local = fl.open(many, s3.options), fl.open(s3.download(many, tmp_path))
    whole = checked_ids(fl.Loader(local, 64, shuffle=True))
    first, second = fl.Loader(local, 64, shuffle=True), fl.Loader(remote, 64, shuffle=True)
    head = checked_ids(batch for _, batch in zip(range(9), first))
    second.load_state_dict(first.state_dict())
    assert head + checked_ids(second) == whole


def test_hinted_rows_arrive_before_they_are_asked_for(proxy, wide):
    cache = fl.Cache()
    dataset = fl.open(wide, proxy.options, cache)
    dataset.read_ahead(np.arange(6000))
    deadline = time.monotonic() + 60
    while proxy.downloaded() < 6000 * 8000:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert flat(fl.Loader(dataset, 500)) == list(range(6000))
    assert proxy.downloaded() < 1.04 * dataset.nbytes


@pytest.mark.parametrize("fault", ["503", "drop", "cut", "damage"])
def test_passing_faults_are_retried_and_damage_is_never_delivered(proxy, many, fault):
    tried = set()
    proxy.fault = lambda request: None if request.path in tried else tried.add(request.path) or fault
    dataset = fl.open(many, proxy.options, verify=False)
    assert sorted(flat(fl.Loader(dataset, 100, shuffle=True))) == list(range(4000))
    assert sum(request.fault == fault for request in proxy.seen) == 1 + 2 * len(dataset.manifest.shards)


def test_a_stalled_request_is_made_again(proxy, many):
    faults = ["stall"]
    proxy.fault = lambda request: faults.pop() if faults and is_shard(request) else None
    assert flat([fl.open(many, proxy.options | {"read_timeout": "500ms"})[[7]]]) == [7]
    assert not faults


@pytest.mark.parametrize("death", ["drop", "503", "stall"])
def test_a_server_that_dies_gives_an_error_and_the_state_resumes(s3, proxy, wide, death, tmp_path):
    def loader(options, cache):
        return fl.Loader(fl.open(wide, options, cache), 20)

    options = proxy.options | {"retry_seconds": 0.3} | ({"read_timeout": "1s"} if death == "stall" else {})
    first, seen = loader(options, fl.Cache(tmp_path, "10MB")), []
    with pytest.raises(UnreachableError, match=f"{wide}/.* has not answered"):
        for batch in first:
            seen += flat([batch])
            if len(seen) > 500:
                proxy.fault = every(1, death)
    second = loader(s3.options, None)
    second.load_state_dict(first.state_dict())
    assert 500 < len(seen) < 6000
    assert seen + flat(second) == list(range(6000))


def test_a_dataset_recovers_with_its_server(proxy, many):
    dataset = fl.open(many, proxy.options | {"retry_seconds": 0.1})
    assert dataset[0]["id"] == 0
    proxy.fault = every(1, "drop", when=is_shard)
    with pytest.raises(ConnectionError):
        dataset[:]
    proxy.fault = lambda request: None
    assert flat([dataset[:]]) == list(range(4000))


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "delete", "sidecar"])
def test_damage_in_the_bucket_names_the_shard(s3, cli, monkeypatch, harm, compression):
    url = s3.new_url()
    stored = fl.write(rows(300), url, shard_size="20kB", compression=compression, storage_options=s3.options)
    shard = stored.manifest.shards[1]
    name = f"{url}/{shard.sidecar_name if harm == 'sidecar' else shard.data_name}"
    content = s3.get(name)
    if harm == "delete":
        s3.client.delete(s3.key(name))
    else:
        s3.put(name, {"cut": content[:-900], "empty": b""}.get(harm, content[:30] + b"?!" + content[32:]))
    dataset = fl.open(url, s3.options)
    assert dataset[0]["id"] == 0
    with pytest.raises(fl.CorruptStoreError, match=shard.stem):
        dataset[:]
    for name, value in s3.options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    done = cli("verify", url)
    assert done.returncode == 1
    assert shard.stem in done.stderr and f"{shard.rows} of 300 rows" in done.stdout


def test_the_commands_take_urls_and_the_usual_variables(s3, cli, monkeypatch, many):
    for name, value in s3.options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    copy = s3.new_url()
    assert cli("convert", many, copy, "--compression", "zstd").returncode == 0
    assert "4,000 rows" in cli("info", copy).stdout
    assert "ok, 4,000 rows" in cli("verify", copy).stdout
    assert cli("show", copy).returncode == 0


def test_a_profile_of_the_aws_command_is_used(s3, many, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    loopback = dict.fromkeys(("endpoint", "metadata_endpoint"), s3.options["endpoint"])
    assert len(fl.open(many, loopback | {"profile": "lab"})) == 4000
    with pytest.raises(UsageError, match="profile 'other' has no keys"):
        fl.open(many, loopback | {"profile": "other"})


def test_options_as_fsspec_spells_them(s3, many):
    options = {"key": KEY, "secret": SECRET, "client_kwargs": {"endpoint_url": s3.options["endpoint"]}}
    assert len(fl.open(many, options)) == 4000


ACTIONS = {
    "open": lambda url, options: fl.open(url, options),
    "read": lambda url, options: fl.read(f"{url}/*.csv", storage_options=options),
    "write": lambda url, options: fl.write(rows(5), url, storage_options=options),
    "export": lambda url, options: fl.export(rows(5), f"{url}.parquet", storage_options=options),
}


@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_a_missing_bucket_is_named_at_once(proxy, action):
    with pytest.raises(FileNotFoundError, match="there is no bucket s3://misspelt$"):
        action("s3://misspelt/data", proxy.options)
    assert len(proxy.seen) <= 2


@pytest.mark.parametrize("wrong", ["access_key_id", "secret_access_key"])
@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_bad_credentials_are_named_at_once_and_never_shown(s3, proxy, action, wrong):
    options = proxy.options | {wrong: "WRONG" + "VALUE"}
    with pytest.raises(AccessError, match="access to s3://feedline/.* is denied") as caught:
        action(s3.new_url(), options)
    assert len(proxy.seen) <= 2 and caught.value.__context__ is None
    report = "".join(traceback.format_exception(caught.value))
    assert not any(secret in report for secret in (KEY, SECRET, "WRONGVALUE"))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://feedline/x", {"secret_access_key": f"{SECRET}\n"}, "one line"),
        ("s3://feedline/x", {"endpoint": "127.0.0.1:1"}, "must be a URL"),
        ("s3://feedline/x", {"regoin": "x"}, "regoin"),
        (f"s3://{KEY}:{SECRET}@feedline/x", {}, "credentials in storage_options"),
        ("s3://feedline/a/../x", {}, "'..' part"),
        ("s3://", {}, "BUCKET"),
        ("ftp://127.0.0.1/x", {}, "not supported"),
    ],
)
def test_a_wrong_url_or_option_is_explained(proxy, url, options, message):
    with pytest.raises(fl.FeedlineError, match=message) as caught:
        fl.open(url, proxy.options | options)
    assert SECRET not in str(caught.value) and not proxy.seen


def test_what_is_not_a_store(s3):
    url = s3.new_url()
    with pytest.raises(FileNotFoundError, match=f"there is no store at {url}"):
        fl.open(url, s3.options)
    s3.put(f"{url}/manifest.json", b"{}")
    with pytest.raises(FileNotFoundError, match="is not a feedline store"):
        fl.open(url, s3.options)


def test_a_pickle_is_small_and_notices_a_replaced_store(s3):
    url = s3.new_url()
    saved = pickle.dumps(fl.write(rows(100), url, storage_options=s3.options))
    assert len(saved) < 2000 and flat([pickle.loads(saved)[:]]) == list(range(100))
    fl.write(rows(100, first=5), url, mode="overwrite", storage_options=s3.options)
    with pytest.raises(fl.errors.StaleInputError):
        pickle.loads(saved)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_download_and_leaves_no_process(s3, many):
    dataset = fl.open(many, s3.options)
    assert dataset[0]["id"] == 0
    context, (held, holder) = multiprocessing.get_context("fork"), os.pipe()
    results = context.Queue()

    def work(start):
        os.dup2(holder, 1)  # Whatever the child starts inherits it.
        results.put(flat([dataset[start : start + 2000]]))

    children = [context.Process(target=work, args=(start,)) for start in (0, 2000)]
    for child in children:
        child.start()
    os.close(holder)
    assert sorted(results.get(timeout=60) + results.get(timeout=60)) == list(range(4000))
    for child in children:
        child.join()
    with open(held, "rb") as pipe:
        assert pipe.read() == b""


def test_local_work_does_not_load_obstore(python, tmp_path):
    program = """
import sys, feedline as fl
fl.write({"x": [1]}, sys.argv[1], compression="zstd")[0], fl.read(sys.argv[1]).to_arrow()
print("obstore" in sys.modules)"""
    assert python(program, tmp_path / "store") == "False\n"


def test_ragged_rows_are_padded_as_from_a_local_store(s3):
    lists = pa.array([[i] * (i % 9) for i in range(2000)])
    dataset = fl.write({"v": lists}, s3.new_url(), shard_size="9kB", storage_options=s3.options)
    assert dataset[[1999, 2, 903]]["v"].tolist() == [[1999, 0, 0], [2, 2, 0], [903, 903, 903]]


def test_a_timeout_may_be_a_number_of_seconds(s3, many):
    assert len(fl.open(many, storage_options=s3.options | {"timeout": 30, "connect_timeout": 2.5})) == 4000
