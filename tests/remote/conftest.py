import pytest
from remote_rows import rows
from remote_support import own_cache, proxy, s3  # noqa: F401

import feedline as fl


@pytest.fixture(scope="session")
def wide(s3):  # noqa: F811
    """The URL of 6,000 rows of 8 kB, in two shards of several segments. Tests must not change it."""
    url = s3.new_url()
    fl.write(rows(6000, 1000), url, shard_size="30MB", storage_options=s3.options)
    return url


@pytest.fixture(scope="session")
def many(s3):  # noqa: F811
    """The URL of 4,000 rows of 0.5 kB, in about 20 shards. Tests must not change it."""
    url = s3.new_url()
    fl.write(rows(4000, 64), url, shard_size="110kB", storage_options=s3.options)
    return url
