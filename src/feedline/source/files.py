"""Input files: finding them, reading their bytes, and noticing when they change."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import xxhash

from feedline.errors import NotFoundError, StaleInputError
from feedline.store.storage import Options, is_url, local_path

PathLike = str | os.PathLike[str]
CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_DIGEST_BYTES = 1 << 18


@dataclass(slots=True)
class InputFile:
    """A local file as it was when it was found. Readers get bytes only through these methods."""

    path: str
    """As the user spelt it, for messages."""
    name: str
    """Relative to the folder that the user gave, with forward slashes; otherwise the base name."""
    size: int
    location: str
    """Where it is, whatever the working directory."""
    stamp: tuple[object, ...]
    """Changes whenever the content may have."""
    listed: bool = False
    """Found in a folder, rather than named or matched by the user."""

    @property
    def codec(self) -> str | None:
        return CODECS.get(os.path.splitext(self._full_name)[1])

    @property
    def suffix(self) -> str:
        """In lower case, and without the suffix of any compression: `.csv` for `A.CSV.gz`."""
        name = os.path.splitext(self._full_name)[0] if self.codec else self._full_name
        return os.path.splitext(name)[1]

    @property
    def _full_name(self) -> str:
        name = self.name.lower()
        return f"{name[:-4]}.tar.gz" if name.endswith(".tgz") else name

    def open(self, expected: int | None = None, locked: bool = False) -> pa.NativeFile:
        """The stored bytes, seekable and not decompressed.

        A download reads ahead no further than `expected` bytes in all. `locked` says that every read of
        the file holds one lock, as those of h5py do.
        """
        return pa.OSFile(self.location)

    def read(self, start: int = 0, stop: int | None = None) -> pa.Buffer:
        wanted = (self.size if stop is None else min(stop, self.size)) - start
        with self.open() as file:
            file.seek(start)
            data = file.read_buffer(wanted)
        if data.size != wanted:
            raise self._stale()
        return data

    def digest(self, start: int = 0, stop: int | None = None) -> str:
        """A hash of a range of the stored bytes."""
        left = (self.size if stop is None else min(stop, self.size)) - start
        state, buffer = xxhash.xxh3_128(), memoryview(bytearray(min(left, _DIGEST_BYTES)))
        with open(self.location, "rb", buffering=0) as file:
            file.seek(start)
            while left and (count := file.readinto(buffer[:left])):
                state.update(buffer[:count])
                left -= count
        return state.hexdigest()

    def check_unchanged(self) -> None:
        try:
            if _stamp(os.stat(self.location)) == self.stamp:
                return
        except FileNotFoundError:
            pass
        raise self._stale()

    def _stale(self) -> StaleInputError:
        return StaleInputError(f"{self.path} changed while it was being read; run again once it is complete")


def find_files(
    paths: PathLike | Sequence[PathLike], storage_options: Options | None = None
) -> list[InputFile]:
    """The files that paths, URLs, folders and globs name, in the order given and then by name."""
    found: list[InputFile] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if is_url(path := os.fspath(given)):
            from feedline.source.remote_files import find_remote

            found += find_remote(path, storage_options)
            continue
        path = local_path(path)
        matches = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
        if "**" in path:  # It matches folders as well as the files in them.
            matches = [match for match in matches if match == path or not os.path.isdir(match)]
        if not matches:
            raise NotFoundError(f"no file matches {path}")
        for match in matches:
            location = os.path.abspath(match)
            if os.path.isdir(match):
                found += _walk(match, location, "", frozenset())
            else:
                stat = os.stat(match)
                found.append(InputFile(match, os.path.basename(match), stat.st_size, location, _stamp(stat)))
    return found


def _walk(path: str, location: str, prefix: str, above: frozenset[str]) -> Iterator[InputFile]:
    real = os.path.realpath(location)
    if real in above:  # A link back to a parent.
        return
    shown = os.path.join(path, "")
    for entry in sorted(os.scandir(location), key=lambda entry: entry.name):
        name = entry.name
        if is_hidden(name):
            continue
        if entry.is_dir():
            yield from _walk(shown + name, entry.path, f"{prefix}{name}/", above | {real})
        else:
            stat = entry.stat()
            yield InputFile(shown + name, prefix + name, stat.st_size, entry.path, _stamp(stat), True)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _stamp(stat: os.stat_result) -> tuple[object, ...]:
    # A program can set the modification time back, but not the change time.
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
