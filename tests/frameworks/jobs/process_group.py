"""Evaluation, DataLoader workers and the learned orders over a real process group."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import feedline as fl


def learn(loader, convert, steps=None):
    rows = []
    for batch in loader:
        loader.order.observe(convert(batch["x"]))
        rows += batch["id"].tolist()
        if len(rows) == steps:
            break
    return rows


dataset = fl.open("data")
evaluation = fl.Loader(dataset, 8, output="torch")  # Before the process group exists.
dist.init_process_group("gloo")
found = {"sums": []}
for batch in evaluation:
    dist.all_reduce(sums := torch.tensor([len(batch["id"]), batch["id"].sum()]))
    found["sums"].append(sums.tolist())

loader = fl.Loader(dataset, 4, shuffle=True)
wrapped = torch.utils.data.DataLoader(loader, None, num_workers=3, multiprocessing_context="fork")
found["workers"] = [[batch["id"].tolist() for batch in wrapped] for _ in range(2)]

for name, convert in (("CDGraB", torch.from_numpy), ("CDGraB", lambda x: x), ("GraB", torch.from_numpy)):
    first, second = (fl.Loader(dataset, 3, order=getattr(fl.order, name)(0)) for _ in range(2))
    rows = learn(first, convert) + learn(first, convert, 9)
    dcp.save({"loader": first}, checkpoint_id=name)
    dcp.load({"loader": second}, checkpoint_id=name)
    found.setdefault(name, []).append(rows + learn(second, convert) + learn(second, convert))

Path(f"{dist.get_rank()}.json").write_text(json.dumps(found))
dist.destroy_process_group()
