"""Finding where a delimited file can be cut, and what its columns hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from feedline.errors import RecordError
from feedline.readers import textfile
from feedline.readers.cells.inference import Evidence, observe
from feedline.readers.cells.readings import Reading
from feedline.readers.delimited.header import Header
from feedline.readers.delimited.options import Options
from feedline.readers.delimited.part import QuotesAreData, Shape, WrongCut
from feedline.readers.delimited.records import Records, split
from feedline.readers.textfile import HEAD_BYTES, Range, TextFile
from feedline.source import partition
from feedline.source.run import in_order


@dataclass
class Table:
    """One file. Its quoting and its cuts are guesses, until a full survey has confirmed or mended them."""

    text: TextFile
    header: Header
    options: Options
    sure_cuts: bool = False
    _ranges: list[Range] | None = None

    def shapes(self) -> list[Shape]:
        dialect, start = self.header.dialect, self.header.start
        if self._ranges is None:
            cuts = list(map(self._likely_cut, self.text.targets(start))) if dialect.quotes else None
            self._ranges = self.text.ranges(start, cuts)
        return [Shape(self.text, *each, dialect, self.options, self.sure_cuts) for each in self._ranges]

    def _likely_cut(self, target: int) -> int:
        """Splitting that begins inside quotes soon falls into step, so trust the end of a run of good records."""
        start = self.text.next_line(target)
        stop = min(start + partition.PARTITION_BYTES, self.text.file.size)
        for window in self.text.windows(start, stop, min(HEAD_BYTES, partition.PARTITION_BYTES) // 4 + 1):
            if window.final:
                break
            _, lines, misshapen = split(window, replace(self.header.dialect, wary=False))
            if len(lines) > bool(misshapen) and (not misshapen or misshapen[-1].line < lines[-2]):
                return window.offset + window.taken
        return 0

    def _cut_in_order(self) -> None:
        cuts = [self.header.start]
        whole = Shape(self.text, cuts[0], None, self.header.dialect, self.options, True)
        for window in self.text.windows(cuts[0], None, min(partition.PARTITION_BYTES, 1 << 20)):
            whole.split(window)
            if window.offset - cuts[-1] >= partition.PARTITION_BYTES // 2:
                cuts.append(window.offset)
        self._ranges, self.sure_cuts = self.text.ranges(cuts[0], cuts), True

    def _quotes_are_data(self) -> None:
        self.header = replace(self.header, dialect=replace(self.header.dialect, quotes=False, wary=False))
        self._ranges = None

    def sample(self, columns: Sequence[int], readings: list[Reading]) -> dict[int, Evidence]:
        whole = Shape(self.text, self.header.start, None, self.header.dialect, self.options, True)
        try:
            return _observe(whole, islice(whole.records(textfile.SAMPLE_BYTES), 1), columns, readings)
        except QuotesAreData, RecordError:
            if not whole.dialect.wary:
                raise
        self._quotes_are_data()
        return self.sample(columns, readings)

    def survey(
        self, columns: Sequence[int], readings: list[Reading], threads: int | None
    ) -> list[dict[int, Evidence]]:
        """What each range holds."""
        dialect = self.header.dialect
        if not columns and not dialect.wary and (not dialect.quotes or len(self.shapes()) == 1):
            return []
        try:
            try:
                jobs = [
                    partial(_observe, shape, shape.records(), columns, readings) for shape in self.shapes()
                ]
                return list(in_order(jobs, threads)) if len(jobs) > 1 else [jobs[0]()]
            except WrongCut:
                self._cut_in_order()
        except QuotesAreData, RecordError:  # A stray quote can make a record seem too long.
            if not dialect.wary:
                raise
            self._quotes_are_data()
        return self.survey(columns, readings, threads)


def _observe(
    shape: Shape, runs: Iterable[Records], columns: Sequence[int], readings: list[Reading]
) -> dict[int, Evidence]:
    evidence = {column: Evidence(readings) for column in columns}
    for cells, lines, _ in runs:
        observe(evidence, cells, shape.locator(lines))
    return evidence
