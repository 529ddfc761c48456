import base64
import json
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import feedline as fl
from feedline.errors import UsageError

NUMBERS = ["product_id", "image_h", "image_w", "num_boxes", "query_id"]
TENSORS = {"boxes": "box_loc", "features": "box_feat", "class_labels": "class_labels"}
HEADER = [*NUMBERS[:4], *TENSORS, "query", "query_id"]


def invented(count, most=3, width=2048):
    random = np.random.default_rng(count)
    return [
        {
            **dict(zip(NUMBERS, (10**8 + row, 300, 200, boxes, row + 1))),
            "boxes": random.random((boxes, 4), np.float32),
            "features": np.maximum(random.standard_normal((boxes, width), np.float32), row % 3),
            "class_labels": random.integers(0, 33, boxes),
            "query": f'"requête {row}',
        }
        for row, boxes in enumerate(random.integers(0, most + 1, count).tolist())
    ]


def tsv(path, records):
    def field(value):
        return base64.b64encode(value.tobytes()).decode() if isinstance(value, np.ndarray) else str(value)

    lines = [HEADER, *([field(record[name]) for name in HEADER] for record in records)]
    path.write_text("".join("\t".join(line) + "\n" for line in lines), encoding="utf-8")
    return fl.read(path, format="kdd2020")


def check(path, records, limit=128):
    with h5py.File(path) as file:
        assert set(file) == {*TENSORS.values(), "querys", "others"}
        assert all(len(file[name]["data"]) == len(records) for name in file)
        assert file["others/data"][:].tolist() == [[record[name] for name in NUMBERS] for record in records]
        assert [each.decode() for each in file["querys/data"][:]] == [record["query"] for record in records]
        for column, name in TENSORS.items():
            for record, row in zip(records, file[name]["data"]):
                count = record["num_boxes"]
                assert (
                    len(row) == limit
                    and np.array_equal(row[:count], record[column])
                    and not row[count:].any()
                )


def check_read_back(dataset, records):
    assert (len(dataset), dataset.schema.names) == (len(records), HEADER)
    for index, record in enumerate(records):
        assert all(np.array_equal(value, record[name]) for name, value in dataset[index].items())


@pytest.mark.parametrize("count", [0, 1, 1023, 1024, 1025, 2047, 2048])
def test_plain_h5py_reads_every_record(tmp_path, count):
    records = invented(count)
    result = fl.export(tsv(tmp_path / "a.tsv", records), tmp_path / "a.h5", layout="kdd2020", max_boxes=4)
    assert (result.rows, result.rejects) == (count, [])
    check(tmp_path / "a.h5", records, 4)


def test_the_layout_that_readers_rely_on(tmp_path):
    records = invented(9, most=128) + invented(2)
    records[0] |= {"num_boxes": 128} | {
        name: np.ones((128, *records[0][name].shape[1:]), records[0][name].dtype) for name in TENSORS
    }
    fl.export(fl.write(tsv(tmp_path / "a.tsv", records), tmp_path / "s"), tmp_path / "a.h5", layout="kdd2020")
    check(tmp_path / "a.h5", records)
    rows = {
        "box_loc": (128, 4),
        "box_feat": (128, 2048),
        "class_labels": (128,),
        "querys": (),
        "others": (5,),
    }
    with h5py.File(tmp_path / "a.h5") as file:
        assert not file.attrs and file.id.get_create_plist().get_version()[0] == 3
        for name, shape in rows.items():
            data = file[name]["data"]
            assert (data.shape, data.maxshape, data.chunks) == ((11, *shape), (None, *shape), (1, *shape))
            assert (data.compression, data.shuffle, dict(data.attrs), list(file[name])) == (
                "lzf",
                False,
                {},
                ["data"],
            )
        assert [file[name]["data"].dtype.str for name in rows] == ["<f4", "<f4", "<i4", "|O", "<i4"]
        assert h5py.check_string_dtype(file["querys/data"].dtype) == ("utf-8", None)
    check_read_back(fl.write(fl.read(tmp_path / "a.h5"), tmp_path / "back"), records)


def test_real_records_with_invented_features(shared, tmp_path, monkeypatch, capsys):
    records = list(
        map(json.loads, (shared / "kdd/train_rows_without_features.jsonl").read_text("utf-8").splitlines())
    )
    for record in records:
        record["boxes"], record["class_labels"] = (
            np.float32(record["boxes"]),
            np.int64(record["class_labels"]),
        )
        record["features"] = np.random.default_rng(record["query_id"]).random(
            (record["num_boxes"], 2048), np.float32
        )
    tsv(tmp_path / "a.tsv", records)
    monkeypatch.setattr(sys, "argv", ["region_features.py", str(tmp_path / "a.tsv"), str(tmp_path / "a.h5")])
    runpy.run_path(Path(__file__).parents[2] / "examples/region_features.py", run_name="__main__")
    assert "700 records" in capsys.readouterr().out
    check(tmp_path / "a.h5", records)


def test_a_file_that_plain_h5py_wrote_is_read(tmp_path):
    records = invented(20, width=16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["others/data"] = np.int32([[record[name] for name in NUMBERS] for record in records])
        file["querys/data"] = [record["query"] for record in records]
        for column, name in TENSORS.items():
            shape, dtype = (3, *records[0][column].shape[1:]), records[0][column].dtype
            data = file.create_dataset(
                f"{name}/data", (20, *shape), dtype, chunks=(1, *shape), compression="lzf"
            )
            for row, record in enumerate(records):
                data[row, : record["num_boxes"]] = record[column]
    check_read_back(fl.write(fl.read(tmp_path / "a.h5", layout="kdd2020"), tmp_path / "s"), records)


def test_bad_records_are_named_or_skipped(tmp_path):
    records = invented(12)
    records[2] = next(each for each in invented(30, most=9) if each["num_boxes"] == 5)
    records[4]["product_id"] = 2**31 + 5
    records[7] = next(each for each in invented(30) if each["num_boxes"] == 1) | {
        "class_labels": np.array([2**33])
    }
    records[9]["boxes"] = np.ones((7, 4), np.float32)
    source, path = tsv(tmp_path / "a.tsv", records), tmp_path / "a.h5"
    result = fl.export(source, path, layout="kdd2020", max_boxes=4, on_error="skip")
    assert [(each["line"], each["column"]) for each in result.rejects] == [
        *((4, "num_boxes"), (6, "product_id"), (9, "class_labels"), (11, "boxes"))
    ]
    good = [record for row, record in enumerate(records) if row not in (2, 4, 7, 9)]
    source = tsv(tmp_path / "b.tsv", records[:9])
    with pytest.raises(
        fl.RecordError, match="b.tsv, line 4, column 'num_boxes': expected at most 4 boxes, found 5"
    ):
        fl.export(source, path, layout="kdd2020", max_boxes=4, mode="overwrite")
    with pytest.raises(fl.RecordError, match="line 6, column 'product_id': expected int32, found 2147483653"):
        fl.export(source, path, layout="kdd2020", mode="overwrite")
    check(path, good, 4)
    fl.export(source, path, layout="kdd2020", mode="overwrite", integers="int64")
    check(path, records[:9])


def test_rows_in_memory_of_any_width(tmp_path):
    records = invented(10, width=8)
    fl.export(records, tmp_path / "a.h5", layout="kdd2020")
    check(tmp_path / "a.h5", records)
    full = next(record for record in records if record["num_boxes"])
    for change, message in (
        ({"num_boxes": 0}, "as num_boxes says"),
        ({"boxes": full["boxes"].astype(float) + 1e-12}, "float32 cannot hold"),
        ({"query": "a\0b"}, "NUL"),
        ({"image_h": None}, "null"),
    ):
        with pytest.raises(fl.RecordError, match=message):
            fl.export([*records, full | change], tmp_path / "b.h5", layout="kdd2020")
    with pytest.raises(UsageError, match="no place for 'extra'"):
        fl.export([full | {"extra": 1}], tmp_path / "b.h5", layout="kdd2020")
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]
