"""Fixed shares of CIFAR-10 and M4 for four simulated ranks: partitioned.py "data_batch_*.bin" Weekly-train.csv"""

import sys

import feedline as fl

batches, series = sys.argv[1:] or sys.exit(__doc__)
cifar = fl.write(fl.read(batches, format="cifar10"), "cifar10.feed", mode="overwrite")
images = cifar.map(fl.image.normalize("image", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)))
m4 = fl.write(fl.read(series, format="m4"), "m4.feed", mode="overwrite")
windows = fl.series.splits(m4, input_length=20, output_length=6, stride=3).train

for dataset, column in ((images, "image"), (windows, "x")):
    loader = fl.Loader(dataset, 4, order=fl.order.Partitioned(seed=0), rank="all", world_size=4)
    print(next(iter(loader))[column].shape, f"{len(loader)} steps, {loader.stats.dropped} rows left over")
