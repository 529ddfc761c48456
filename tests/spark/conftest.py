import pytest
from remote_support import own_cache, proxy, s3  # noqa: F401
from spark_support import LOCAL, Sessions


@pytest.fixture(scope="session")
def sessions(tmp_path_factory):
    sessions = Sessions(tmp_path_factory.mktemp("spark"))
    yield sessions
    sessions.close()


@pytest.fixture
def spark(sessions):
    return sessions.get(LOCAL)
