"""One tiny use of the extra that is named, in the current folder. Without a name, list the extras."""

import os
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.metadata import metadata
from pathlib import Path

import feedline as fl

ROWS = {"x": [1, 2, 3]}


def has_rows(data):
    return data.to_arrow().to_pydict() == ROWS


def try_grammar():
    # No fixed lookahead tells a palindrome's middle.
    codec = fl.grammar.Codec("s -> 'a' s 'a' | 'b' s 'b' | 'a' | 'b'", max_steps=8)
    assert codec.parser == "Earley"
    assert codec.decode(codec.encode(["ababa"])[0]) == ["ababa"]


def try_hdf5():
    fl.export(ROWS, "rows.h5")
    assert has_rows(fl.read("rows.h5"))


def try_huggingface():
    fl.export(ROWS, "hub", "huggingface")
    assert has_rows(fl.read("hub", "huggingface"))


def try_image():
    from PIL import Image

    Path("photos/cat").mkdir(parents=True)
    for name in ("1.jpg", "2.png"):
        Image.new("RGB", (32, 24), "teal").save(f"photos/cat/{name}")
    photos = fl.write(fl.read("photos", "images"), "photos.feed")
    assert photos.map(fl.image.decode("image", size=8))[:2]["image"].shape == (2, 3, 8, 8)


def try_jax():
    (batch,) = fl.Loader(fl.write(ROWS, "jax.feed").cast({"x": "int32"}), 3, output="jax")
    assert batch["x"].devices() and batch["x"].tolist() == ROWS["x"]


def try_processes():
    zeros = fl.write({"x": [0, 1, 2]}, "processes.feed")
    assert has_rows(zeros.map(lambda batch: {"x": batch["x"] + 1}, processes=2))


def try_remote():
    Path("rows.csv").write_text("x\n1\n2\n3\n")
    server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert has_rows(fl.read(f"http://127.0.0.1:{server.server_port}/rows.csv"))


def try_spark():
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    assert has_rows(fl.write(fl.from_spark(spark.range(1, 4).toDF("x")), "spark.feed"))
    spark.stop()


def try_text():
    from tokenizers import Tokenizer, models

    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    texts = fl.write({"text": ["abba"]}, "texts.feed")
    assert texts.map(fl.text.tokenize("text", tokenizer))[0]["input_ids"].tolist() == [0, 1, 1, 0]


def try_torch():
    (batch,) = fl.Loader(fl.write(ROWS, "torch.feed"), 3, output="torch")
    assert batch["x"].is_cpu and batch["x"].tolist() == ROWS["x"]


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[f"try_{sys.argv[1]}"]()
    else:
        print(*sorted(set(metadata("feedline").get_all("Provides-Extra")) - {"all", "dev"}))
