import os
import threading
import time
import traceback

import numpy as np
import pytest
from loading import flat, ids, numbered_store

import feedline as fl


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered_store(tmp_path_factory.mktemp("prefetch") / "d", 2000)


def slow(batch):
    time.sleep(0.003)
    return {"thread": np.full(len(batch["id"]), threading.get_native_id())}


def fetch_threads():
    return [thread for thread in threading.enumerate() if thread.name == "feedline-fetch"]


def test_threads_fetch_ahead_and_keep_the_order(dataset, monkeypatch):
    monkeypatch.setenv("FEEDLINE_THREADS", "4")
    loader = fl.Loader(dataset.map(slow), 20, shuffle=True)
    batches = list(loader)
    assert ids(batches) == ids(fl.Loader(dataset, 20, shuffle=True))
    assert 2 < len({batch["thread"][0] for batch in batches}) <= 5
    stats = loader.stats
    assert (stats.batches, stats.rows, stats["dropped"]) == (100, 2000, 0)
    assert stats.fetch_seconds > 0.3
    assert 0 < stats.wait_seconds <= stats.elapsed_seconds


def test_fetching_ahead_is_bounded(dataset, monkeypatch):
    monkeypatch.setenv("FEEDLINE_THREADS", "2")
    calls = []
    epoch = iter(fl.Loader(dataset.map(lambda batch: calls.append(1) or slow(batch)), 2))
    ids(epoch, 5)
    time.sleep(0.2)
    assert 5 < len(calls) < 40


def test_no_thread_outlives_its_epoch(dataset):
    loader = fl.Loader(dataset.map(slow), 50)
    for stop in (1, 5, None):
        for step, _ in enumerate(loader, 1):
            assert step > 1 or fetch_threads()
            if step == stop:
                break
        assert not fetch_threads()


def test_the_interpreter_exits_promptly_in_mid_epoch(dataset, python):
    program = """
import sys, time, feedline as fl
def stuck(batch):
    time.sleep(200 if batch["id"][0] >= 100 else 0.02)
    return {}
epoch = iter(fl.Loader(fl.open(sys.argv[1]).map(stuck), 50))
next(epoch), next(epoch)
print(time.time())
"""
    assert -float(python(program, dataset.path)) + time.time() < 20


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_epoch_goes_on_in_a_forked_child(dataset):
    epoch = iter(fl.Loader(dataset.map(slow), 50))
    head = ids(epoch, 5)
    if not (child := os.fork()):
        try:
            os._exit(flat(head + ids(epoch)) != list(range(2000)))
        finally:
            os._exit(2)
    assert flat(head + ids(epoch)) == list(range(2000))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, IndexError])
def test_an_error_arrives_at_its_own_step_and_is_never_an_end(dataset, error):
    def fragile(batch):
        if 1503 in batch["id"]:
            raise error("no good")
        return {}

    loader = fl.Loader(dataset.map(fragile), 4)
    epoch, delivered = iter(loader), []
    with pytest.raises(Exception) as caught:
        for batch in epoch:
            delivered += batch["id"].tolist()
    text = "".join(traceback.format_exception(caught.value))
    assert "in fragile" in text and "no good" in text and "1503" in text
    assert delivered == list(range(1500))
    assert loader.state_dict()["position"] == 1500
    with pytest.raises(caught.type):
        next(epoch)
    assert not fetch_threads()


def test_an_error_that_does_not_repeat_is_still_raised(dataset):
    failures = [ValueError("once")]

    def flaky(batch):
        if 900 in batch["id"] and failures:
            raise failures.pop()
        return {}

    with pytest.raises(Exception, match="once"):
        list(fl.Loader(dataset.map(flaky), 4))


def test_memory_and_descriptors_level_off(tmp_path, python):
    program = """
import os, sys, threading, numpy as np, feedline as fl
dataset = fl.write({"x": np.ones((20_000, 500), np.float32)}, sys.argv[1], shard_size=200_000)
loader = fl.Loader(dataset, 64, shuffle=True)
for epoch in range(40):
    for batch in loader:
        pass
    private = int(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0])
    print(private, len(os.listdir("/proc/self/fd")), threading.active_count())
"""
    private, descriptors, threads = np.loadtxt(python(program, tmp_path / "d").splitlines()).T
    assert private[20:].min() < private[5:20].max() + 20_000
    assert (descriptors[-1], threads[-1]) == (descriptors[1], threads[1])
