import json
import os

import pytest

import feedline as fl
from feedline.errors import StaleInputError, UsageError


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))


def labels(path, **options):
    rows = fl.read(path, **options).to_arrow().to_pylist()
    return {row["image"].decode(): row.get("label") for row in rows}


def test_a_row_for_each_file(tmp_path):
    make(tmp_path / "in", "README.md", "b/é.cu", "a.txt.gz", ".DS_Store", "b/._é.cu")
    (tmp_path / "in/empty").touch()
    found = fl.write(fl.read(tmp_path / "in", format="files"), tmp_path / "s").to_arrow().to_pydict()
    assert found == {
        "filename": ["README.md", "a.txt.gz", "b/é.cu", "empty"],
        "content": [b"README.md", b"a.txt.gz", "b/é.cu".encode(), b""],
    }


def test_content_is_text_when_declared_and_a_bad_file_is_named(tmp_path):
    make(tmp_path / "in", "é.cu")
    (tmp_path / "in/latin.cu").write_bytes(b"\xe9")
    make(tmp_path / "in", os.fsdecode(b"name\xe9.cu"))
    source = fl.read(tmp_path / "in", format="files", columns={"content": "string"})
    dataset = fl.write(source, tmp_path / "s", on_error="skip")
    assert dataset[0] == {"filename": "é.cu", "content": "é.cu"}
    assert sorted((os.path.basename(each["file"])[:4], each["column"]) for each in dataset.rejects) == [
        ("lati", "content"),
        ("name", "filename"),
    ]


def test_many_files_keep_their_order(tmp_path):
    names = [f"{number % 7}/{number:05}.txt" for number in range(5000)]
    make(tmp_path / "in", *names)
    table = fl.read(tmp_path / "in", format="files").to_arrow()
    assert (
        table["filename"].to_pylist()
        == sorted(names)
        == [each.decode() for each in table["content"].to_pylist()]
    )


@pytest.mark.parametrize("content", [b"", b"b.txt", b"much longer"])
def test_a_file_that_changes_is_noticed(tmp_path, content):
    make(tmp_path / "in", "a.txt")
    os.utime(tmp_path / "in/a.txt", (0, 0))
    source = fl.read(tmp_path / "in", format="files")
    (tmp_path / "in/a.txt").write_bytes(content)
    with pytest.raises(StaleInputError, match="a.txt"):
        source.to_arrow()


def test_real_images_reach_batches(shared, tmp_path):
    root = shared / "cifar/jpeg/test"
    classes = sorted(os.listdir(root))
    dataset = fl.write(fl.read(root), tmp_path / "s")
    assert len(dataset) == 100
    assert json.loads(dataset.schema.field("label").metadata[b"feedline.classes"]) == classes
    for batch in fl.Loader(dataset, batch_size=32, shuffle=True):
        assert batch["image"] == [(root / name).read_bytes() for name in batch["filename"]]
        assert [classes[label] for label in batch["label"]] == [
            name.split("/")[0] for name in batch["filename"]
        ]


def test_class_numbers_are_the_same_in_every_split(tmp_path):
    numbers = {
        "train/ant/1.jpg": 0,
        "train/train/deep/2.JPG": 3,
        "train/cat/3.png": 2,
        "val/cat/4.jpg": 2,
        "test/bee/5.jpeg": 1,
        "test/train/6.jpg": 3,
    }
    make(tmp_path, *numbers, "train/ant/notes.txt", "train/.ipynb_checkpoints/7.jpg")
    assert labels(tmp_path, format="images") == numbers
    for split in ("train", "val", "test"):
        own = {name: number for name, number in numbers.items() if name.startswith(split)}
        assert labels(tmp_path / split, format="images") == own
    assert labels(f"{tmp_path}/test/*/*.jp*g") == {"test/bee/5.jpeg": 1, "test/train/6.jpg": 3}


def test_classes_fix_the_numbering(tmp_path):
    make(tmp_path, "cat/1.jpg", "dog/2.jpg")
    assert labels(tmp_path, classes=["dog", "eel", "cat"]) == {"cat/1.jpg": 2, "dog/2.jpg": 0}
    with pytest.raises(UsageError, match="classes has no 'cat'"):
        fl.read(tmp_path, classes=["dog"])


def test_images_outside_class_folders_have_no_label(tmp_path):
    make(tmp_path, "flat/1.jpg", "mixed/train/a/2.jpg", "mixed/train/b/3.jpg", "mixed/test/4.jpg")
    assert fl.read(tmp_path / "flat").schema.names == ["filename", "image"]
    assert list(labels(tmp_path / "mixed").values()) == [None, 0, 1]


def test_classes_as_a_dict_give_their_numbers_and_a_set_is_refused(tmp_path):
    make(tmp_path, "ant/1.jpg", "bee/2.jpg")
    assert labels(tmp_path, classes={"ant": 1, "bee": 0}) == {"ant/1.jpg": 1, "bee/2.jpg": 0}
    with pytest.raises(UsageError, match="numbers 0 to 1"):
        fl.read(tmp_path, classes={"ant": 1, "bee": 2})
    with pytest.raises(UsageError, match="give a list"):
        fl.read(tmp_path, classes={"ant", "bee"})


def test_images_from_browsers_and_phones_are_rows_too(tmp_path):
    make(tmp_path, "ant/1.jpg", "ant/2.jfif", "bee/3.HEIC")
    assert labels(tmp_path) == {"ant/1.jpg": 0, "ant/2.jfif": 0, "bee/3.HEIC": 1}


def test_a_list_of_columns_points_to_select(tmp_path):
    make(tmp_path, "a.csv")
    with pytest.raises(UsageError, match="use .select"):
        fl.read(tmp_path, columns=["a"])
