"""JSON: an array of objects, objects one after another, or the array under the key `field`."""

from typing import Any

from feedline.readers.jsontext.source import JsonRecords, document_of
from feedline.source.base import Source
from feedline.source.files import InputFile

SUFFIXES = (".json",)


def read(
    files: list[InputFile],
    columns: Any = None,
    field: str | None = None,
    dates: str | None = None,
    encoding: str = "utf-8",
) -> Source:
    spans = [span for file in files for span in document_of(file, encoding, field)]
    return JsonRecords(spans, files, columns, dates, ["json", encoding, field])
