"""Put each HIP file beside its CUDA counterpart.

python pair_cuda_hip.py [hip_files.parquet cuda_files.parquet cuda_hip_paired.parquet]
"""

import sys
import tempfile

import feedline as fl

with tempfile.TemporaryDirectory() as folder:
    hip, cuda, out = sys.argv[1:] or [f"{folder}/{name}.parquet" for name in ("hip", "cuda", "paired")]
    if not sys.argv[1:]:  # Make up a few files.
        fl.export({"filename": ["add.hip", "sum.hip", "Scan.hip"], "content": ["hipMalloc"] * 3}, hip)
        fl.export({"filename": ["sum.cuh", "scan.cu", "add.cu"], "content": ["cudaMalloc"] * 3}, cuda)

    sides = [fl.read(path).select(["filename", "content"]) for path in (hip, cuda)]
    pairs = fl.pair(*sides, names=("hip", "cuda"), suffixes=([".hip"], [".cu", ".cuh"]))
    fl.export(pairs, out)
    print(pairs.report)
