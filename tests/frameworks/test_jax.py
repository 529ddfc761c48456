import json
from concurrent.futures import ThreadPoolExecutor

from loading import ids, world

PROGRAM = """
import json, sys, jax, feedline as fl
jax.distributed.initialize(
    "127.0.0.1:" + sys.argv[2], 2, int(sys.argv[3]),
    cluster_detection_method="deactivate", coordinator_bind_address="127.0.0.1:" + sys.argv[2],
)
loader = fl.Loader(fl.open(sys.argv[1]).cast({"id": "int32"}), 8, shuffle=True, output="jax")
step = jax.jit(lambda batch: batch["id"] + 0 * batch["x"].sum().astype("int32"))
print(json.dumps([step(batch).tolist() for batch in loader]))
"""


def test_jax_processes_each_get_their_share(dataset, python, free_port, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    port = free_port()
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda rank: python(PROGRAM, dataset.path, port, rank), range(2)))
    found = [
        json.loads(next(line for line in text.splitlines() if line.startswith("[["))) for text in printed
    ]
    assert found == [ids(loader) for loader in world(dataset, 8, 2, shuffle=True)]


def test_bfloat16_is_refused_rather_than_widened(dataset, python, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    program = """
import sys, jax, feedline as fl
try:
    fl.open(sys.argv[1]).map(lambda batch: {"x": jax.numpy.asarray(batch["x"], "bfloat16")})[:2]
except fl.FeedlineError as error:
    print(error)
"""
    assert "bfloat16 cannot be kept" in python(program, dataset.path)
