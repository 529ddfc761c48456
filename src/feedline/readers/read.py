"""`fl.read`: finds the files and their format, and hands them to that format's module.

A module in `formats` is named after its format (with `_` for `-`), imports optional packages only when it
reads, and defines:

    read(files: list[InputFile], **options) -> Source
        Its keyword arguments are the format's options. Unless it takes `columns`, declared types are cast.
    SUFFIXES: tuple[str, ...]
        Optional. The endings that mean this format when none is given.
    pick(files) -> list[InputFile]
        Optional. Which files of a folder to read. By default those with one of SUFFIXES, or else all.
    claims(files) -> bool
        Optional. Whether a folder is in this format, whatever the endings of its files.
"""

import inspect
import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from feedline.dataset import stored
from feedline.dataset.combine import concat
from feedline.errors import NotFoundError, StorageError, UnreachableError, UsageError
from feedline.readers import formats
from feedline.source.base import Source
from feedline.source.files import InputFile, PathLike, find_files
from feedline.source.formats import Formats, check_options, format_name
from feedline.store.local import is_store
from feedline.store.storage import Options, shown, storage_at

_FORMATS = Formats(formats, "read")


def read(
    path: PathLike | Sequence[PathLike],
    format: str | None = None,
    columns: Mapping[str, Any] | None = None,
    names: Sequence[str] | None = None,
    storage_options: Options | None = None,
    **options: Any,
) -> Source:
    """A Source of the rows in a file, folder, glob, URL or store, or in a list of them.

    The format comes from the name unless given. `columns` declares types, and the others are inferred without
    loss. `names` is for files without a header. Other options belong to the format.
    """
    if columns is not None and not isinstance(columns, Mapping):
        raise UsageError(
            "columns declares types, as in {'id': 'int32'}; to keep only some columns, use .select"
        )
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    options |= {} if names is None else {"names": names}
    if paths and format is None and not options and all(names_store(each, storage_options) for each in paths):
        stores = [stored.open(each, storage_options) for each in paths]
        source = (stores[0] if len(stores) == 1 else concat(stores)).as_source()
    else:
        files = find_files(paths, storage_options)
        where = ", ".join(map(shown, paths)) or "an empty list"
        module = _FORMATS.module(format) if format else _detect(files, where)
        check_options(module.read, options, "columns")
        if not (files := _pick(module, files)):
            raise NotFoundError(f"there are no {format_name(module.__name__)} files in {where}")
        if columns and "columns" in inspect.signature(module.read).parameters:
            options["columns"], columns = columns, None
        source = module.read(files, **options)
    return source.cast(columns) if columns else source


def names_store(path: PathLike, options: Options | None) -> bool:
    try:
        return is_store(storage_at(path, options))
    except UnreachableError:
        raise
    except StorageError:  # A server may refuse to say what does not exist, and still serve the file itself.
        return False


def _is_data(file: InputFile) -> bool:
    """Spark's `_SUCCESS` and a folder's notes are not rows."""
    base = file.name.rpartition("/")[2].lower()
    marker = base.startswith(("_success", "_metadata", "_common_metadata", "_committed_", "_started_"))
    is_plain = file.suffix in ("", ".md", ".txt", ".rst")
    note = is_plain and base.partition(".")[0] in ("readme", "license", "licence")
    return not (file.listed and (marker or note or "_temporary/" in file.name))


def _detect(files: list[InputFile], where: str) -> ModuleType:
    named = set() if any(file.listed for file in files) else {file.suffix for file in files}
    if len(named) == 1 and (name := min(named)[1:]) in _FORMATS.names():
        return _FORMATS.module(
            name
        )  # Most files are named after their format, which saves importing the others.
    modules = list(map(_FORMATS.module, _FORMATS.names()))
    for module in modules:
        if hasattr(module, "claims") and module.claims(files):
            return module
    suffixes = {file.suffix for file in files if _is_data(file)}
    found = [module for module in modules if suffixes.intersection(getattr(module, "SUFFIXES", ()))]
    if len(found) == 1:
        return found[0]
    if found:
        both = " and ".join(format_name(module.__name__) for module in found)
        raise UsageError(f"{where} has {both} files; say which with format= or --format")
    if not files:
        raise NotFoundError(f"there are no files in {where}")
    raise UsageError(f"cannot tell the format of {where}; give format= or --format: {_FORMATS.listed()}")


def _pick(module: ModuleType, files: list[InputFile]) -> list[InputFile]:
    if hasattr(module, "pick"):
        picked: list[InputFile] = module.pick(files)
        return picked
    files, suffixes = list(filter(_is_data, files)), getattr(module, "SUFFIXES", ())
    if not any(file.suffix in suffixes for file in files):
        return files
    return [file for file in files if not file.listed or file.suffix in suffixes]
