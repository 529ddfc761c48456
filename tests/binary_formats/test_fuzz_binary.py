"""Damaged files give rows or one of our errors, and the kernels stay within their arrays."""

import contextlib
import io
import pickle
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.kernels import lzf, tar
from feedline.readers.pickles import load_pickle


def damaged(content, seed, count):
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy = np.frombuffer(content, np.uint8).copy()
        places = random.integers(0, len(copy), random.integers(1, 4))
        copy[places] = random.integers(0, 256, len(places))
        yield copy[: random.integers(1, len(copy))] if random.random() < 0.1 else copy


def test_tar_headers_with_right_checksums():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name in ("a.txt", "é" * 80 + ".txt", "b.cls"):
            archive.addfile(tarfile.TarInfo(name))
    for data in damaged(file.getvalue()[:3584], 0, 3000):
        for at in (at for at in (0, 512, 1536, 2048) if at + 512 <= len(data)):
            data[at + 148 : at + 156] = 32
            data[at + 148 : at + 154] = list(b"%06o" % int(data[at : at + 512].sum()))
        members, names = np.empty((len(data) // 512 + 1, 7), np.int64), np.empty(len(data), np.uint8)
        found = members[: tar.scan(data, members, names)[0]]
        assert (found[:, tar.START] + found[:, tar.SIZE] <= len(data)).all()
        assert (found[:, tar.STOP] <= len(names)).all()


def test_lzf_streams(tmp_path):
    row = np.random.default_rng(0).integers(0, 3, 2000).astype(np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        chunk = file.create_dataset("x", data=row, chunks=(2000,), compression="lzf").id.read_direct_chunk(
            (0,)
        )[1]
    room = np.full(2064, 77, np.uint8)
    assert lzf.decode_start(np.frombuffer(chunk, np.uint8), room[32:-32])
    assert np.array_equal(room[32:-32], row)
    for data in damaged(chunk, 1, 3000):
        lzf.decode_start(np.frombuffer(data.tobytes(), np.uint8), room[32:-32])
    assert (room[:32] == 77).all() and (room[-32:] == 77).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pickles():
    content = pickle.dumps({"data": np.ones((2, 3), np.uint8), "boxed": np.array([[1], None], object)}, 2)
    refused = 0
    for data in damaged(content, 2, 1000):
        try:
            load_pickle(data.tobytes(), "a")
        except fl.FeedlineError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "npz", "npy"])
def test_whole_files(tmp_path, suffix):
    table, path = (
        pa.table({"n": [1, 2], "text": ["a", "bc"], "items": [[1], [2, 3]]}),
        tmp_path / f"a.{suffix}",
    )
    if suffix == "npy":
        np.save(path, np.array(["a", "é"]))
    elif suffix == "arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    else:
        fl.export(table, path)
    for data in damaged(path.read_bytes(), 3, 200):
        path.write_bytes(data)
        with contextlib.suppress(fl.FeedlineError):
            fl.read(path).to_arrow().validate(full=True)
