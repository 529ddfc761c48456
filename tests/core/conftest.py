import numpy as np
import pytest

import feedline as fl


@pytest.fixture(scope="session")
def columns():
    rows = 200
    return {
        "id": np.arange(rows),
        "x": np.arange(rows * 6, dtype=np.float32).reshape(rows, 2, 3),
        "tokens": [np.arange(1, 1 + row % 7, dtype=np.int32) + row for row in range(rows)],
        "name": [f"row {row}" for row in range(rows)],
        "group": np.arange(rows) // 9,
    }


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, columns):
    return fl.write(columns, tmp_path_factory.mktemp("core") / "store", shard_size=4000)


@pytest.fixture(params=["source", "dataset"])
def either(request, dataset):
    """The same rows as a Source and as a Dataset, which must behave alike."""
    return dataset if request.param == "dataset" else dataset.as_source()
