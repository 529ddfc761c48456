import feedline as fl


def test_class_numbers_agree_between_splits_in_a_bucket(s3):
    url = s3.new_url("tree")
    for name in ("train/ant/1.jpg", "train/bee/2.jpg", "train/cat/3.jpg", "val/bee/4.jpg", "val/cat/5.jpg"):
        s3.put(f"{url}/{name}", name.encode())
    assert fl.read(f"{url}/val", storage_options=s3.options).to_arrow().to_pydict() == {
        "filename": ["bee/4.jpg", "cat/5.jpg"],
        "image": [b"val/bee/4.jpg", b"val/cat/5.jpg"],
        "label": [1, 2],
    }
