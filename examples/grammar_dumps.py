"""SD-VAE's data dump, and training batches without it: python grammar_dumps.py PROGRAMS.txt..."""

import sys

import feedline as fl

lines = fl.read(sys.argv[1:] or sys.exit(__doc__), format="text")
codec = fl.grammar.programs()  # Or molecules(), or Codec("my.grammar", max_steps=100).
steps = fl.write(lines.map(codec.compact("text")), "programs.feed", mode="overwrite")
dense = steps.map(codec.expand).select(["x", "masks"])
fl.export(dense.shuffle(0).rename({"x": "x_train", "masks": "masks_train"}), "programs.h5", mode="overwrite")

batch = next(iter(fl.Loader(dense, batch_size=256, shuffle=True)))
print(batch["x"].shape, batch["masks"].shape, codec.decode(batch["x"][:3]))
