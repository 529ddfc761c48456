import numpy as np
from remote_support import own_cache, s3  # noqa: F401

import feedline as fl


def test_windows_and_packs_of_a_remote_store_equal_local_ones(tmp_path, s3):  # noqa: F811
    random = np.random.default_rng(0)
    columns = {"values": [random.integers(0, 999, length) for length in random.integers(30, 900, 60)]}
    stores = (
        fl.write(columns, tmp_path / "local"),
        fl.write(columns, s3.new_url(), shard_size="40kB", storage_options=s3.options),
    )
    for view in (
        lambda store: fl.series.windows(store, 9, 3, 7, "standard"),
        lambda store: fl.series.windows(store.map(lambda batch: {}), 9, 3, 7),
        lambda store: fl.text.pack(store, "values", 100, seed=1),
    ):
        local, remote = (list(fl.Loader(view(store), 64, order=fl.order.Shuffled(0))) for store in stores)
        np.testing.assert_equal(remote, local)
