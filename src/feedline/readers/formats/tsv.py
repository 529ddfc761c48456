"""Tab-separated values. `Options` lists the options."""

from typing import Any

from feedline.readers.delimited.options import Options
from feedline.readers.delimited.source import Delimited
from feedline.source.base import Source
from feedline.source.files import InputFile

SUFFIXES = (".tsv", ".tab")


def read(files: list[InputFile], columns: Any = None, **options: Any) -> Source:
    return Delimited(files, Options.of(columns=columns, **options), "\t")
