"""A row per file: its name, and its bytes as they are stored."""

import pyarrow as pa

from feedline.readers.whole_files import partitions_of
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import Plan


def pick(files: list[InputFile]) -> list[InputFile]:
    """Here even a README is a row."""
    return files


def read(files: list[InputFile]) -> Source:
    schema = pa.schema([("filename", pa.large_string()), ("content", pa.large_binary())])
    return Planned(Plan(schema, partitions_of(files, schema), ["files"], files))
