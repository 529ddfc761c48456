import io
import json
import tarfile

import numpy as np
import pytest
import webdataset

import feedline as fl
from feedline.errors import DataError


def pack(path, members, format=tarfile.USTAR_FORMAT):
    with tarfile.open(path, "w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tgz"])
def test_what_webdataset_writes(tmp_path, suffix):
    samples = [
        {"__key__": f"a.b/{n}", "cls": n, "txt": f"é{n}", "json": {"n": n}, "seg.png": bytes([n]) * 200_000}
        | {"npy": np.full((2, 3), n, np.float32)}
        for n in range(60)
    ]
    for shard in range(2):
        with webdataset.TarWriter(
            str(tmp_path / f"{shard}.{suffix}"), encoder=False, compress="gz" in suffix
        ) as writer:
            for sample in samples[shard * 30 :][:30]:
                raw = {"seg.png": sample["seg.png"]}
                others = {key: value for key, value in sample.items() if key not in raw}
                writer.write(
                    webdataset.writer.encode_based_on_extension(others, webdataset.writer.default_handlers)
                    | raw
                )
    dataset = fl.write(fl.read(tmp_path), tmp_path / "s")
    assert len(dataset) == 60
    for n, sample in enumerate(samples):
        row = dataset[n]
        assert np.array_equal(row["npy"], sample["npy"]) and row["npy"].dtype == np.float32
        assert row | {"npy": 0, "json": json.loads(row["json"])} == sample | {"npy": 0}


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_stray_files(tmp_path, format):
    key = "folder/" * 18 + "é"
    pack(
        tmp_path / "a.tar",
        [("._a.txt", b"?"), ("LICENSE", b"?"), (f"{key}.TXT", b"x"), (f"{key}.cls", b"7\n")],
        format,
    )
    assert fl.read(tmp_path / "a.tar").to_arrow().to_pylist() == [{"__key__": key, "cls": 7, "txt": "x"}]
    assert fl.read(tmp_path / "a.tar", decode=False).to_arrow()["cls"].to_pylist() == [b"7\n"]


def test_a_suffix_or_a_shape_that_first_appears_late(tmp_path):
    def npy(count):
        np.save(file := io.BytesIO(), np.arange(count))
        return file.getvalue()

    pack(tmp_path / "a.tar", [("1.npy", npy(2))])
    pack(tmp_path / "b.tar", [("2.npy", npy(1)), ("2.txt", b"late"), ("3.bin", b"\xff" * 9_000_000)])
    assert fl.write(fl.read(tmp_path), tmp_path / "s").to_arrow().to_pydict() == {
        "__key__": ["1", "2", "3"],
        "npy": [[0, 1], [0], None],
        "bin": [None, None, b"\xff" * 9_000_000],
        "txt": [None, "late", None],
    }


def test_bad_values_are_rejects(tmp_path):
    pack(
        tmp_path / "a.tar", [("1.cls", b"1"), ("2.cls", b"cat"), ("3.cls", b"3"), ("3.npy", b"not an array")]
    )
    dataset = fl.write(fl.read(tmp_path / "a.tar"), tmp_path / "s", on_error="skip")
    assert dataset.to_arrow()["cls"].to_pylist() == [1]
    assert [(each["line"], each["column"]) for each in dataset.rejects] == [(2, "cls"), (3, "npy")]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:1024], "cut short"),
        (lambda content: content[:1600], "cut short"),
        (lambda content: content[:1030] + b"?" + content[1031:], "header at byte 1,024"),
        (lambda content: content[:1024] + bytes(512) + content[1536:], "after its end mark"),
        (lambda content: content[:1024] + content, "has 'txt' twice"),
    ],
)
def test_a_damaged_shard_never_looks_shorter(tmp_path, damage, message):
    pack(tmp_path / "a.tar", [("1.txt", b"a"), ("2.txt", b"b")])
    (tmp_path / "a.tar").write_bytes(damage((tmp_path / "a.tar").read_bytes()))
    with pytest.raises(DataError, match=f"a.tar.*{message}"):
        fl.read(tmp_path / "a.tar").to_arrow()


@pytest.mark.parametrize("size", [1, 5_000_000])
def test_a_sample_whose_files_lie_apart_is_an_error(tmp_path, size):
    pack(
        tmp_path / "a.tar", [("1.jpg", bytes(size)), ("2.jpg", bytes(size)), ("1.cls", b"0"), ("2.cls", b"1")]
    )
    with pytest.raises(DataError, match="a.tar.*'1' are not neighbours.*--sort=name"):
        fl.write(fl.read(tmp_path / "a.tar"), tmp_path / "s")


def test_whole_samples_may_repeat_a_key(tmp_path):
    pack(tmp_path / "a.tar", [("1.txt", b"a"), ("1.cls", b"0"), ("2.txt", b"b"), ("1.txt", b"c")])
    assert fl.read(tmp_path / "a.tar").to_arrow()["txt"].to_pylist() == ["a", "b", "c"]
