"""JSON Lines: one object on each line."""

from typing import Any

from feedline.readers.jsontext.source import JsonRecords, lines_of
from feedline.source.base import Source
from feedline.source.files import InputFile

SUFFIXES = (".jsonl", ".ndjson")


def read(
    files: list[InputFile], columns: Any = None, dates: str | None = None, encoding: str = "utf-8"
) -> Source:
    spans = [span for file in files for span in lines_of(file, encoding)]
    return JsonRecords(spans, files, columns, dates, ["jsonl", encoding])
