import pytest

import feedline as fl
from feedline.readers import textfile
from feedline.source import partition


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def table(save):
    """Some text as a dict of columns. The quick plan and the exact one must agree on its schema."""

    def read(content, name="table.csv", **options):
        path = save(content, name)
        result = fl.read(path, **options).to_arrow()
        result.validate(full=True)
        assert result.schema == fl.read(path, **options).schema
        return result.to_pydict()

    return read


@pytest.fixture
def block_size(monkeypatch):
    def set_size(size):
        monkeypatch.setattr(partition, "PARTITION_BYTES", size)
        monkeypatch.setattr(textfile, "WINDOW_BYTES", size // 3 + 1)
        monkeypatch.setattr(textfile, "SAMPLE_BYTES", size // 3 + 1)

    return set_size
