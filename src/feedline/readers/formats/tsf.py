"""The `.tsf` files of the Monash Time Series Forecasting Archive."""

import re

import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.errors import DataError, RecordError
from feedline.readers.cells.faults import quoted
from feedline.readers.cells.readings import ANY_INT, TEXT, Reading, cast, compute
from feedline.readers.series_lines import VALUES, Dialect, SeriesLines
from feedline.readers.textfile import HEAD_BYTES, NOT_UTF8, TextFile
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import Plan

SUFFIXES = (".tsf",)
_LONGEST_HEADER = 1 << 20
_DATA = re.compile(rb"(?<![^\r\n])[ \t]*@data[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)
_MOMENT = pa.timestamp("s")


def _dates(text: pa.Array) -> tuple[Array, Array]:
    return cast(_MOMENT, compute().replace_substring_regex(text, r" (\d\d)-(\d\d)-", r" \1:\2:"))


_TYPES = {
    "string": TEXT,
    "numeric": ANY_INT,
    "date": Reading("date", _MOMENT, 0, r"\d{4}-\d\d-\d\d(?: \d\d-\d\d-\d\d)?", _dates),
}


def read(files: list[InputFile], encoding: str = "utf-8") -> Source:
    """`series_name` becomes `id`, and `?` becomes NaN. Settings such as `horizon` are in the schema's metadata."""
    texts = [TextFile(file, encoding) for file in files]
    starts, attributes, settings = zip(*map(_header, texts))
    for file, own in zip(files, attributes):
        if list(own.items()) != list(attributes[0].items()):
            raise DataError(f"{files[0].path} has the attributes {attributes[0]}, but {file.path} has {own}")
    readings = {name: _TYPES[kind] for name, kind in attributes[0].items()}
    common = {
        key: value for key, value in settings[0].items() if all(own.get(key) == value for own in settings)
    }
    schema = pa.schema(
        [*((name, reading.type) for name, reading in readings.items()), VALUES], common or None
    )
    dialect = Dialect(schema, list(readings.values()), is_csv=False)
    partitions = [
        SeriesLines(text, *span, dialect) for text, start in zip(texts, starts) for span in text.ranges(start)
    ]
    return Planned(Plan(schema, partitions, [["tsf", encoding]], files))


def _header(text: TextFile) -> tuple[int, dict[str, str], dict[str, str]]:
    """Where the data starts, the type of each attribute, and the other settings."""
    mark, path, head, data = text.head()[1], text.file.path, b"", None
    for window in text.windows(mark, None, HEAD_BYTES):
        data = _DATA.search(head := bytes(window))
        if window.final or window.size > _LONGEST_HEADER or (data and data.end() < window.size):
            break
    if data is None:
        raise DataError(f"{path} has no @data line in its first MiB" + f"; {NOT_UTF8}" * (b"\0" in head))
    attributes: dict[str, str] = {}
    settings = {}
    for number, raw in enumerate(head[: data.start()].splitlines(), 1):
        if not raw.strip() or raw.lstrip().startswith(b"#"):  # The archive's comments are not always UTF-8.
            continue
        line = raw.decode(errors="replace")
        key, *words = line.split() or [""]
        if "\ufffd" in line or not (key.startswith("@") and words):
            advice = f"; {NOT_UTF8}" * ("\ufffd" in line)
            raise RecordError(
                f"expected a comment or '@name value', found {quoted(line)}{advice}", path, number
            )
        if key.lower() != "@attribute":
            settings[key[1:].lower()] = " ".join(words)
        elif len(words) != 2 or words[1].lower() not in _TYPES:
            reason = f"expected '@attribute name type', with string, numeric or date, found {quoted(line)}"
            raise RecordError(reason, path, number)
        elif (name := "id" if words[0] == "series_name" else words[0]) in (*attributes, VALUES.name):
            raise RecordError(f"two columns would be named {name!r}", path, number)
        else:
            attributes[name] = words[1].lower()
    if not attributes:
        raise DataError(f"{path} has no @attribute line before @data")
    return mark + data.end(), attributes, settings
