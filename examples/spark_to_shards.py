"""A Spark query to shuffled training batches: spark-submit spark_to_shards.py EVENTS.parquet OUT.feed"""

import sys

from pyspark.sql import SparkSession

import feedline as fl

events, store = sys.argv[1:] or sys.exit(__doc__)
spark = SparkSession.builder.getOrCreate()
frame = spark.read.parquet(events).where("label is not null").select("features", "label")
dataset = fl.write(fl.from_spark(frame, columns={"features": "float32"}), store, mode="overwrite")
batch = next(iter(fl.Loader(dataset, batch_size=64, shuffle=True)))
print(len(dataset), "rows; a batch of features is", batch["features"].shape)
