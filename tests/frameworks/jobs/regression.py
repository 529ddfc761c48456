"""Three epochs with a collective in each step. Rank 1 is killed after the step given, if any."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import feedline as fl

dist.init_process_group("gloo")
loader = fl.Loader(fl.open("data").take(range(94)), 12 // dist.get_world_size(), shuffle=True, output="torch")
model = torch.nn.Linear(3, 1, bias=False)
torch.nn.init.zeros_(model.weight)
checkpoint, step = {"model": model, "loader": loader}, 0
if Path("checkpoint").exists():
    dcp.load(checkpoint, checkpoint_id="checkpoint")

while loader.epoch < 3:
    for batch in loader:
        (gradient,) = torch.autograd.grad(((model(batch["x"]) - batch["y"]) ** 2).sum(), model.weight)
        dist.all_reduce(gradient)
        model.weight.data -= 0.005 * gradient
        step += 1
        if step % 5 == 0:
            dcp.save(checkpoint, checkpoint_id="checkpoint")
        if [str(step)] == sys.argv[1:] and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)

Path(f"{dist.get_rank()}.json").write_text(json.dumps({"steps": step, "weight": model.weight[0].tolist()}))
dist.destroy_process_group()
