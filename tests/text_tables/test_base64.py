import base64
import json

import numpy as np
import pytest

import feedline as fl


def encoded(values, dtype="<f4"):
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def test_damaged_tensors(save, tmp_path):
    tensors = [np.random.default_rng(row).random((row % 5 + 1, 8), np.float32) for row in range(1, 101)]
    lines = [f"{len(each)}\t{encoded(each)}\tend" for each in tensors]
    lines[39], lines[69] = lines[39][:22], f"1\t{encoded(tensors[69][:-1])}\tend"
    path = save("\n".join(["n\tx\tnote", *lines]), "t.tsv")
    source = fl.read(path, columns={"x": fl.Base64("float32", ("n", 8))})
    with pytest.raises(fl.RecordError, match="15 bytes.*32") as caught:
        fl.write(source, tmp_path / "store")
    assert (caught.value.file, caught.value.line, caught.value.column) == (str(path), 41, "x")
    stored = fl.write(source, tmp_path / "store", on_error="skip")
    assert [(each["line"], each["column"]) for each in stored.rejects] == [(41, "x"), (71, "x")]
    assert stored.rejects[1]["reason"] == "expected 32 bytes for float32 [1, 8], found 0 bytes"
    assert stored.to_arrow()["x"].to_pylist() == [
        each.tolist() for row, each in enumerate(tensors) if row not in (39, 69)
    ]


@pytest.mark.parametrize(
    "text", ["AA-A", "AA A", "A=AA", "A===", "====", "AAA", "AAé", "A" * 70 + "_" + "A" * 65]
)
def test_decoding_is_strict(table, text):
    with pytest.raises(fl.RecordError, match="line 3, column 'x'.*base64"):
        table(f"n,x\n1,AA==\n2,{text}\n", columns={"x": fl.Base64("uint8", (-1,))})


def test_fixed_shapes_byte_order_and_json(table):
    row = json.dumps({"x": encoded([[-1, 2]], ">i2"), "y": encoded([7], "u1"), "n": 1}).replace("/", "\\/")
    columns = {"x": fl.Base64(">i2", (1, 2)), "y": fl.Base64("uint8", ("n",))}
    assert table(row, "t.jsonl", columns=columns) == {"x": [[[-1, 2]]], "y": [[7]], "n": [1]}


@pytest.mark.parametrize("count", ["", "x", "1.5"])
def test_a_bad_count_is_blamed_on_its_column(table, count):
    with pytest.raises(fl.RecordError, match="line 2, column 'n'"):
        table(f"x,n\nAAA=,{count}\n", columns={"x": fl.Base64("uint8", ("n",))})


@pytest.mark.parametrize("header", [True, False])
def test_kdd_records_with_invented_features(shared, save, block_size, header):
    block_size(20_000)
    rows = list(map(json.loads, (shared / "kdd/train_rows_without_features.jsonl").read_bytes().splitlines()))
    names = [
        "product_id",
        "image_h",
        "image_w",
        "num_boxes",
        "boxes",
        "features",
        "class_labels",
        "query",
        "query_id",
    ]
    lines = ["\t".join(names)] * header
    for number, row in enumerate(rows):
        row["features"] = [[number + 0.5] * 3] * row["num_boxes"]
        text = row | {name: encoded(row[name]) for name in ("boxes", "features")}
        text["class_labels"] = encoded(row["class_labels"], "<i8")
        lines.append("\t".join(str(text[name]) for name in names))
    path = save("\r\n".join(lines) + "\r\n\r\n", "train.tsv")
    assert fl.read(path, "kdd2020", feature_size=3).to_arrow().to_pylist() == rows


def test_layouts_without_headers(table):
    box, vector, label, score = encoded([1, 2, 3, 4]), encoded([5]), encoded([6], "<i8"), encoded([0.5])
    found = table(f"9\t640\t480\t1\t{box}\t{vector}\n", "t.tsv", format="bottom-up", feature_size=1)
    assert (found["image_w"], found["image_h"], found["features"]) == ([640], [480], [[[5]]])
    line = f"007\t480\t640\t{label}\t{score}\t{label}\t{score}\t1\t{box}\t{vector}\n"
    found = table(line, "t.tsv", format="lxmert", feature_size=1)
    assert (found["img_id"], found["attrs_id"], found["boxes"]) == (["007"], [[6]], [[[1, 2, 3, 4]]])
    assert table("", "t.tsv", format="kdd2020")["query"] == []
