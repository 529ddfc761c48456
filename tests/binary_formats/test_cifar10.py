import gzip
import os
import pickle
import resource

import numpy as np
import pytest

import feedline as fl
from feedline.errors import DataError, UsageError
from feedline.readers.pickles import load_pickle

RECORDS = np.random.default_rng(0).integers(0, 256, (2100, 3073), np.uint8)
RECORDS[:, 0] %= 10


def check(source, records):
    table = source.to_arrow()
    assert table["label"].to_pylist() == records[:, 0].tolist()
    assert np.array_equal(
        table["image"].combine_chunks().flatten().flatten().flatten(), records[:, 1:].ravel()
    )


def test_real_records_reach_shuffled_batches(shared, tmp_path):
    lines = np.loadtxt(shared / "cifar/cifar10_test_000-069.csv", np.uint8, delimiter=",")
    images = lines[:, 1:].reshape(-1, 32, 32, 3).transpose(0, 3, 1, 2)
    dataset = fl.write(fl.read(shared / "cifar/test_batch_000-069.bin", format="cifar10"), tmp_path / "s")
    assert (len(dataset), dataset[0]["label"], dataset[0]["image"][:, 0, 0].tolist()) == (
        70,
        3,
        [158, 112, 49],
    )
    for batch in fl.Loader(dataset, batch_size=16, shuffle=True):
        assert batch["image"].dtype == np.uint8
        assert np.array_equal(batch["image"], images[batch.rows])
        assert np.array_equal(batch["label"], lines[batch.rows, 0])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_array_keeps_the_order_of_its_axes(protocol):
    array = np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0)
    assert np.array_equal(load_pickle(pickle.dumps({"x": array}, protocol), "a.pkl")["x"], array)


def test_a_release_folder_is_read_by_split(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(RECORDS[:5].tobytes())
    (tmp_path / "data_batch_2.bin.gz").write_bytes(gzip.compress(RECORDS[5:2090].tobytes(), 1))
    (tmp_path / "test_batch.bin").write_bytes(RECORDS[2090:].tobytes())
    (tmp_path / "batches.meta.txt").write_text("airplane\n")
    check(fl.read(tmp_path, split="train"), RECORDS[:2090])
    check(fl.read(tmp_path, format="cifar10", split="test"), RECORDS[2090:])
    with pytest.raises(UsageError, match="split='train'"):
        fl.read(tmp_path)


def test_a_bad_label_and_a_cut_record(tmp_path):
    records, path = RECORDS.copy(), tmp_path / "mine.bin"
    records[1500, 0] = 10
    path.write_bytes(records.tobytes()[:-1])
    with pytest.raises(
        fl.RecordError, match="line 1501, column 'label': expected a label from 0 to 9, found 10"
    ):
        fl.read(path, format="cifar10").to_arrow()
    dataset = fl.write(fl.read(path, format="cifar10"), tmp_path / "s", on_error="skip")
    assert [(each["line"], each["column"]) for each in dataset.rejects] == [(1501, "label"), (2100, "image")]
    check(dataset, np.delete(records, [1500, 2099], axis=0))


def test_the_python_2_pickle(tmp_path):
    """These are the opcodes that Python 2 writes, where text and bytes are one type."""
    pixels = RECORDS[:2, 1:].tobytes()
    (tmp_path / "test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + len(pixels).to_bytes(4, "little")
        + pixels
        + b"tbU\x06labels](K%cK%ceu." % tuple(RECORDS[:2, 0])
    )
    check(fl.read(tmp_path), RECORDS[:2])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_python_3(tmp_path, protocol):
    batch = {b"data": RECORDS[:, 1:].copy(), b"labels": RECORDS[:, 0].tolist(), b"batch_label": b""}
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(batch, protocol))
    check(fl.read(tmp_path / "data_batch_1"), RECORDS)
    boxed = np.empty((), object)
    boxed[()] = {"Weekly": [np.arange(6.0).astype(">f8").reshape(2, 3).T, np.float32(1.5)]}
    matrix, number = load_pickle(pickle.dumps(boxed, protocol), "a").item()["Weekly"]
    assert (matrix.tolist(), number) == ([[0, 3], [1, 4], [2, 5]], 1.5)


def test_a_pickle_runs_nothing(tmp_path):
    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": Calls()}))
    with pytest.raises(DataError, match="data_batch_1.*mkdir"):
        fl.read(tmp_path / "data_batch_1").to_arrow()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("opcode", [pickle.BYTEARRAY8, pickle.BINBYTES8, b"N" + pickle.LONG_BINPUT])
def test_a_size_in_a_short_pickle_takes_no_memory(tmp_path, opcode):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x05" + opcode + (2**31 - 1).to_bytes(8, "little") + b".")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(DataError, match="not a pickle of plain data"):
        fl.read(tmp_path / "data_batch_1").to_arrow()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before + 200_000


@pytest.mark.parametrize(
    "content, reason", [(b"\x80\x02}q\x00", "cut short"), (b"\x80\x02<html>", "damaged")]
)
def test_a_broken_pickle_says_how(tmp_path, content, reason):
    (tmp_path / "data_batch_1").write_bytes(content)
    with pytest.raises(DataError, match=f"data_batch_1.*{reason}"):
        fl.read(tmp_path / "data_batch_1").to_arrow()


def test_a_pickle_of_something_else(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": [1], "labels": [1]}))
    with pytest.raises(DataError, match=r"uint8 \[n, 3072\]"):
        fl.read(tmp_path / "data_batch_1").to_arrow()


@pytest.mark.parametrize("format", [None, "cifar10"])
def test_the_packed_download_is_not_taken_for_a_webdataset(tmp_path, format):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(gzip.compress(bytes(1024)))
    for path in (tmp_path, tmp_path / "cifar-10-python.tar.gz"):
        with pytest.raises(UsageError, match="unpack it"):
            fl.read(path, format)
