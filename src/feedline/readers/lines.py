"""The numbered lines of a plain or compressed text file."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.faults import Fault, first_faults
from feedline.readers.textfile import CR, TextFile, TextRange
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Reject

SCHEMA = pa.schema([("text", pa.large_string())])


class Lines(TextRange, Partition):
    """A row for each line, empty ones included, without its line end."""

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        for text, lines in self.numbered(reject):
            yield Block(pa.RecordBatch.from_arrays([text], schema=SCHEMA), self.locator(lines))

    def numbered(self, reject: Reject) -> Iterator[tuple[pa.Array, Array]]:
        """Runs of lines, and for each line how many of the range come before it."""
        for window in self.text.windows(self.start, self.stop):
            data = window.data
            unended = window.final and data[window.size - 1] != self.text.newline
            ends = np.flatnonzero(data[: window.size + unended] == self.text.newline)
            if not len(ends):
                continue
            window.take(min(int(ends[-1]) + 1, window.size), len(ends))
            spans = np.zeros((len(ends), 1, 2), np.int32)
            spans[1:, 0, 0] = ends[:-1] + 1
            spans[:, 0, 1] = ends - ((ends > spans[:, 0, 0]) & (data[ends - 1] == CR))
            cells, lines = Cells(data, window.size, spans), window.line + np.arange(len(ends))
            faults: list[Fault] = []
            [text] = cells.texts([0], faults, nulls=False)
            if faults:
                for row, _, reason in first_faults(faults):
                    reject(self.error(reason, lines[row], "text"))
                cells, lines = cells.without(faults[0].rows), np.delete(lines, faults[0].rows)
                [text] = cells.texts([0], nulls=False)
            if len(lines):
                yield text, lines


def line_partitions(file: InputFile, encoding: str = "utf-8") -> list[Lines]:
    text = TextFile(file, encoding)
    return [Lines(text, start, stop) for start, stop in text.ranges(text.head()[1])]
