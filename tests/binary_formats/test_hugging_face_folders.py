import io
import json

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.errors import DataError, UsageError

GRIDS = np.arange(36, dtype=np.float32).reshape(6, 2, 3)


def png(shade):
    PIL.Image.new("RGB", (4, 4), (shade, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def rich():
    features = {
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "grid": datasets.Array2D((2, 3), "float32"),
        "rows": datasets.Array2D((None, 2), "int32"),
        "image": datasets.Image(),
        "words": datasets.List(datasets.Value("string")),
    }
    columns = {
        "label": [0, 1] * 3,
        "grid": list(GRIDS),
        "rows": [np.ones((n + 1, 2), np.int32) for n in range(6)],
        "image": [{"bytes": png(n), "path": None} for n in range(6)],
        "words": [["w"] * n for n in range(6)],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def check_rich(dataset):
    batch = dataset[:]
    assert batch["label"].tolist() == [0, 1] * 3
    assert json.loads(dataset.schema.field("label").metadata[b"feedline.classes"]) == ["no", "yes"]
    assert np.array_equal(batch["grid"], GRIDS) and batch["grid"].dtype == np.float32
    assert batch["rows"].shape == (6, 6, 2) and batch.lengths["rows"].tolist() == [1, 2, 3, 4, 5, 6]
    assert [each["bytes"] for each in batch["image"]] == list(map(png, range(6)))
    assert batch["words"] == [["w"] * n for n in range(6)]


def test_a_saved_dataset(rich, tmp_path):
    rich.save_to_disk(tmp_path / "saved", num_shards=3)
    (tmp_path / "saved/cache-1234.arrow").write_bytes(b"left by a map")
    check_rich(fl.write(fl.read(tmp_path / "saved"), tmp_path / "s"))


def test_a_saved_dataset_in_a_process_without_hugging_face(rich, tmp_path, python):
    rich.save_to_disk(tmp_path / "saved")
    python(
        "import sys, feedline as fl; fl.write(fl.read(sys.argv[1]), sys.argv[2])",
        tmp_path / "saved",
        tmp_path / "s",
    )
    check_rich(fl.open(tmp_path / "s"))


def test_splits_are_chosen_and_never_mixed(rich, tmp_path):
    datasets.DatasetDict(train=rich, test=rich.select([5])).save_to_disk(tmp_path / "saved")
    with pytest.raises(UsageError, match="split=.*'train', 'test'"):
        fl.read(tmp_path / "saved")
    check_rich(fl.write(fl.read(tmp_path / "saved", split="train"), tmp_path / "s"))
    assert len(fl.read(tmp_path / "saved/test").to_arrow()) == 1
    next((tmp_path / "saved/test").glob("*.arrow")).unlink()
    with pytest.raises(DataError, match="data-00000-of-00001.arrow, which is missing"):
        fl.read(tmp_path / "saved", split="test")


def test_the_hub_layout_by_file_names(rich, tmp_path):
    for name, rows in (
        ("train-00000-of-00002", range(4)),
        ("train-00001-of-00002", [4, 5]),
        ("test-00000-of-00001", [0]),
    ):
        rich.select(rows).to_parquet(tmp_path / f"hub/data/{name}.parquet")
    check_rich(fl.write(fl.read(tmp_path / "hub", split="train"), tmp_path / "s"))
    with pytest.raises(UsageError, match="split="):
        fl.read(tmp_path / "hub")
    (tmp_path / "hub/data/train-00000-of-00002.parquet").unlink()
    with pytest.raises(DataError, match="1 of the 2"):
        fl.read(tmp_path / "hub", split="train")


def test_the_card_decides_the_splits(tmp_path):
    for number, name in enumerate(["en/a.parquet", "en/deep/b.parquet", "en/train.parquet", "fr/c.parquet"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"n": [number]}), tmp_path / name)
    (tmp_path / "README.md").write_text(
        "---\nconfigs:\n- config_name: en\n  data_files:\n  - split: train\n    path: [en/a*, en/**/b.parquet]\n"
        "  - split: test\n    path: en/train*\n- config_name: fr\n  data_files: fr/*\n---\n# Title\n"
    )
    for config, split, expected in (("en", "train", [0, 1]), ("en", "test", [2]), ("fr", None, [3])):
        found = fl.read(tmp_path, format="huggingface", config=config, split=split).to_arrow()
        assert found["n"].to_pylist() == expected
    with pytest.raises(UsageError, match="config=.*'en', 'fr'"):
        fl.read(tmp_path, format="huggingface")


@pytest.mark.parametrize("layout", ["disk", "hub"])
def test_features_survive_a_store_and_an_export(rich, tmp_path, layout):
    rich.save_to_disk(tmp_path / "saved")
    fl.export(fl.write(fl.read(tmp_path / "saved"), tmp_path / "s"), tmp_path / "out", layout=layout)
    if layout == "disk":
        back = datasets.load_from_disk(tmp_path / "out")
    else:
        back = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=tmp_path / "cache")
    assert back.features["label"] == rich.features["label"]
    assert back[3]["image"].getpixel((0, 0)) == (3, 0, 0)
    assert back.remove_columns("image").to_dict() == rich.remove_columns("image").to_dict()
    check_rich(fl.write(fl.read(tmp_path / "out"), tmp_path / "again"))
