"""A text file as windows of UTF-8, whether it is plain, compressed or in another encoding."""

import codecs
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate
from feedline.errors import DataError, FeedlineError, RecordError, UsageError
from feedline.kernels.vectors import PADDING
from feedline.settings import limits, thread_count
from feedline.source import partition
from feedline.source.files import InputFile
from feedline.source.run import check_cancelled, in_order

WINDOW_BYTES = 4 << 20
SAMPLE_BYTES = 256 << 10
HEAD_BYTES = 64 << 10
LF, CR = b"\n\r"
NOT_UTF8 = "if the file is in another encoding, name it, as in encoding='cp1252' or encoding='utf-16'"
_FREE_EXPANSION = 256 << 20
_LARGEST_WINDOW = 2**31 - PADDING  # Places in a window are int32.

Range = tuple[int, int | None]
"""Where some text starts and stops. None is the end of the file."""


def window_bytes(columns: int) -> int:
    """Each column of a block costs some time in Python, so wide tables get larger ones."""
    return max(WINDOW_BYTES, min(columns << 15, partition.PARTITION_BYTES + HEAD_BYTES))


def padded(size: int) -> Array:
    """Room for `size` bytes of text, with the spare bytes after it, and before it, that kernels may load."""
    return allocate((size + 2 * PADDING,), np.uint8)[PADDING:]


@dataclass(slots=True)
class Window:
    """Some text, followed by a newline and spare bytes. Its reader says how much it could `take`."""

    data: Array
    size: int
    final: bool
    offset: int
    """Of its first byte, in the file's text."""
    line: int
    """How many lines of the range come before it."""
    taken: int = 0
    lines_taken: int = 0

    @classmethod
    def of(cls, text: bytes, newline: int, final: bool = True) -> Window:
        data = padded(len(text))
        data[: len(text)], data[len(text) :] = np.frombuffer(text, np.uint8), newline
        return cls(data, len(text), final, 0, 0)

    def take(self, size: int, lines: int) -> None:
        self.taken, self.lines_taken = size, lines

    def __bytes__(self) -> bytes:
        return self.data[: self.size].tobytes()


class _ReadAhead:
    """A stream that another thread expands, a few pieces ahead of its reader."""

    def __init__(self, stream: pa.NativeFile, size: int) -> None:
        self._pieces = in_order(repeat(partial(stream.read_buffer, size)), 1)
        self._piece = np.empty(0, np.uint8)

    def readinto(self, out: Array) -> int:
        piece = self._piece if len(self._piece) else np.frombuffer(next(self._pieces), np.uint8)
        count = min(len(piece), len(out))
        out[:count], self._piece = piece[:count], piece[count:]
        return count

    def close(self) -> None:
        self._pieces.close()  # type: ignore[attr-defined]


@dataclass(eq=False)
class TextFile:
    file: InputFile
    encoding: str = "utf-8"
    newline: int = LF
    _line_counts: dict[int, int] = field(default_factory=lambda: {0: 0})

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"{self.encoding!r} is not an encoding; try 'cp1252' or 'utf-16'") from None
        self.encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")

    @property
    def seekable(self) -> bool:
        return self.file.codec is None and self.encoding == "utf-8"

    def head(self, lines: int = 1) -> tuple[Window, int]:
        """The first text, with some whole lines, and the size of any byte-order mark. It sets `newline`."""
        for window in self.windows(0, None, HEAD_BYTES):
            text = bytes(window)
            self.newline = CR if CR in text[:-1] and LF not in text else LF
            if window.final or text.count(self.newline) >= lines or window.size >= limits.line_bytes:
                window.data[window.size] = self.newline
                return window, len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
        return Window.of(b"", LF), 0

    def windows(self, start: int, stop: int | None, size: int | None = None) -> Iterator[Window]:
        """What a window's reader leaves begins the next, which is larger if it took nothing."""
        usual = wanted = size or WINDOW_BYTES
        rest, offset, line, ended = np.empty(0, np.uint8), start, 0, False
        if self.seekable and stop is None:
            stop = self.file.size
        with self._open(start, stop, usual) as (raw, stream):
            while len(rest) or not ended:
                check_cancelled()
                room = max(min(wanted, limits.line_bytes + 2, _LARGEST_WINDOW), len(rest))
                if stop is not None:
                    room = min(room, stop - offset)
                data, filled = padded(room), len(rest)
                data[:filled] = rest
                while filled < room and not ended:
                    count = stream.readinto(data[filled:room])
                    filled, ended = filled + count, not count
                if ended and self.seekable and offset + filled != stop:
                    self.file.check_unchanged()
                ended = ended or offset + filled == stop
                if self.file.codec and offset + filled > max(_FREE_EXPANSION, limits.expansion * raw.tell()):
                    raise DataError(
                        f"{self.file.path} expands to more than fl.limits.expansion = "
                        f"{limits.expansion:,} times its size"
                    )
                if not filled:
                    return
                data[filled] = self.newline
                window = Window(data, filled, ended, offset, line)
                yield window
                if not window.taken and (ended or filled > min(limits.line_bytes, _LARGEST_WINDOW - 1)):
                    reason = f"the record is longer than fl.limits.line_bytes = {limits.line_bytes:,}"
                    raise RecordError(reason, self.file.path, self.line_number(start, line))
                rest, offset, line = (
                    data[window.taken : filled],
                    offset + window.taken,
                    line + window.lines_taken,
                )
                wanted = usual if window.taken else max(usual, 2 * filled)

    @contextmanager
    def _open(self, start: int, stop: int | None, size: int) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with self.file.open(stop - start if stop and self.seekable else None) as raw:
            try:
                stream = pa.CompressedInputStream(raw, self.file.codec) if self.file.codec else raw
                stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
                if self.seekable:
                    stream.seek(start)
                else:
                    for skipped in range(0, start, WINDOW_BYTES):
                        stream.read(min(WINDOW_BYTES, start - skipped))
                # Neither a look at the head nor a file of one window is worth a thread.
                if self.file.codec and WINDOW_BYTES <= size < 4 * self.file.size and thread_count() > 1:
                    with closing(_ReadAhead(stream, size)) as ahead:
                        yield raw, ahead
                else:
                    yield raw, stream
            except UnicodeError as error:
                raise DataError(f"{self.file.path} is not in encoding={self.encoding!r}: {error}") from None
            except OSError as error:
                if isinstance(error, FeedlineError) or error.errno or not self.file.codec:
                    raise
                raise DataError(f"{self.file.path} is damaged or is not {self.file.codec}: {error}") from None

    def line_number(self, start: int, line: int) -> int:
        """Of the line that is `line` lines after the offset `start`. Earlier text is counted only once."""
        if start not in self._line_counts:
            known = max(offset for offset in list(self._line_counts) if offset < start)
            count = self._line_counts[known]
            for window in self.windows(known, start):
                count += int(np.count_nonzero(window.data[: window.size] == self.newline))
                window.take(window.size, 0)
            self._line_counts[start] = count
        return self._line_counts[start] + int(line) + 1

    def targets(self, start: int) -> range:
        """Evenly spaced offsets, near which to cut the text after `start` into partitions."""
        size = self.file.size - start
        if not self.seekable or size <= partition.PARTITION_BYTES:
            return range(0)
        step = -(-size // -(-size // partition.PARTITION_BYTES))
        return range(start + step, self.file.size, step)

    def next_line(self, offset: int) -> int:
        """Where the first line after `offset` starts, or else the size of the file."""
        for window in self.windows(offset, None, HEAD_BYTES):
            if (found := bytes(window).find(self.newline)) >= 0:
                return window.offset + found + 1
            window.take(window.size, 0)
        return self.file.size

    def ranges(self, start: int, cuts: list[int] | None = None) -> list[Range]:
        """The text after `start`, cut at `cuts` or else between lines."""
        if cuts is None:
            cuts = [start]
            for target in self.targets(start):
                if target >= cuts[-1]:
                    cuts.append(self.next_line(target))
        inner = sorted({cut for cut in cuts if start < cut < self.file.size})
        return list(zip([start, *inner], [*inner, None]))


@dataclass
class TextRange:
    """A range of a text file, with all that a Partition needs but `read`."""

    text: TextFile
    start: int
    stop: int | None

    def __post_init__(self) -> None:
        self.size = (self.stop or self.text.file.size) - (self.start if self.text.seekable else 0)

    def fingerprint(self) -> str | None:
        if not self.text.seekable:
            return self.text.file.digest()
        return f"{self.start}:{self.text.file.digest(self.start, self.stop)}"

    def error(self, reason: str, line: int, column: str | None = None) -> RecordError:
        return RecordError(reason, self.text.file.path, self.text.line_number(self.start, line), column)

    def locator(self, lines: Array) -> partition.Locate:
        return lambda row: (self.text.file.path, self.text.line_number(self.start, lines[row]))
