import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

JOBS = Path(__file__).with_name("jobs")


@pytest.fixture
def dataset(tmp_path):
    x = np.random.default_rng(0).normal(size=(97, 3)).astype(np.float32)
    return fl.write({"id": np.arange(97), "x": x, "y": x @ np.float32([[1], [-2], [3]])}, tmp_path / "data")


@pytest.fixture
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture
def torchrun(tmp_path, dataset, free_port):
    """Run a program from `jobs` beside the dataset. Gives what each rank left in `<rank>.json`."""

    def run(job, ranks, *arguments, survives=True):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        done = subprocess.run(
            [*launcher, *meeting, JOBS / job, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert (done.returncode == 0) == survives, done.stderr[-6000:]
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks) if survives]

    return run
