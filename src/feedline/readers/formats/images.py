"""A row per image: its name, its encoded bytes, and the number of its class folder."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import from_numpy
from feedline.batch.labels import with_classes
from feedline.errors import UsageError
from feedline.readers.whole_files import partitions_of
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile, is_hidden
from feedline.source.partition import Plan

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".png", ".webp", ".avif")
SUFFIXES += (".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
SUFFIXES += (".jfif", ".jpe", ".heic", ".heif")  # Browsers and phones save these, and none may go missing.
_SPLIT = re.compile(r"(.*[-_ ])?(train|test|val|valid|validation|dev|eval)(ing|_?set)?([-_ ]?\d+)?", re.I)


def claims(files: list[InputFile]) -> bool:
    """A folder of images often holds a few notes or tables too."""
    return 10 * sum(file.name.lower().endswith(SUFFIXES) for file in files) > 9 * len(files)


def pick(files: list[InputFile]) -> list[InputFile]:
    return [file for file in files if not file.listed or file.name.lower().endswith(SUFFIXES)]


def read(files: list[InputFile], classes: Sequence[str] | Mapping[str, int] | None = None) -> Source:
    """`classes` fixes the numbering. By default it is that of the sorted class folders of every split."""
    schema = pa.schema([("filename", pa.large_string()), ("image", pa.large_binary())])
    folders = [file.location.rpartition("/")[0] for file in files]
    homes = _class_folders(set(folders))
    if not homes and classes is None:
        return Planned(Plan(schema, partitions_of(files, schema), ["images"], files))
    homes = homes or {folder: folder for folder in folders}
    names = _class_names(set(homes.values()), files[0]) if classes is None else _in_order(classes)
    numbers = {name: number for number, name in enumerate(names)}
    if len(numbers) < len(names) or isinstance(classes, str):
        raise UsageError(f"classes must be a list of different names, not {classes!r}")
    if unknown := sorted(home for home in homes.values() if os.path.basename(home) not in numbers):
        raise UsageError(f"classes has no {os.path.basename(unknown[0])!r}, the class of {unknown[0]}")
    by_folder = {folder: numbers[os.path.basename(home)] for folder, home in homes.items()}
    labels = np.array([by_folder.get(folder, -1) for folder in folders], np.int64)
    column = from_numpy(labels) if labels.min() >= 0 else pa.array(labels, mask=labels < 0)
    schema = schema.append(with_classes(pa.field("label", pa.int64()), names))
    return Planned(Plan(schema, partitions_of(files, schema, column), ["images"], files))


def _in_order(classes: Sequence[str] | Mapping[str, int]) -> list[str]:
    if isinstance(classes, set | frozenset):
        raise UsageError("classes is a set, whose order changes from run to run; give a list")
    if not isinstance(classes, Mapping):
        return list(classes)
    if set(classes.values()) != set(range(len(classes))):
        raise UsageError(f"classes must give its names the numbers 0 to {len(classes) - 1}, not {classes!r}")
    return sorted(classes, key=classes.__getitem__)


def _is_split(folder: str) -> bool:
    return bool(_SPLIT.fullmatch(os.path.basename(folder)))


def _class_folders(folders: set[str]) -> dict[str, str]:
    """The class folder of each folder that lies in one: the first level that varies and is not a split."""
    parts = {folder: folder.split("/") for folder in folders}
    if len(folders) == 1:  # A lone folder is a class only where it lies in a split.
        return {folder: folder for folder in folders if _is_split(os.path.dirname(folder))}
    depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*parts.values())))
    # Only a whole level can be splits: beside "car", "train" is a class.
    while (level := {each[depth] for each in parts.values() if len(each) > depth}) and all(
        map(_is_split, level)
    ):
        depth += 1
    return {folder: "/".join(each[: depth + 1]) for folder, each in parts.items() if len(each) > depth}


def _class_names(homes: set[str], file: InputFile) -> list[str]:
    """With those of the splits beside them, so that a class that one split lacks shifts no number."""
    roots = {os.path.dirname(parent) for parent in map(os.path.dirname, homes) if _is_split(parent)}
    others = {name for root in roots for name in _classes_under(root, file) if not is_hidden(name)}
    return sorted(others.union(map(os.path.basename, homes)))


def _classes_under(root: str, file: InputFile) -> list[str]:
    if bucket := getattr(file, "bucket", None):
        names = bucket.listing("/" + "/".join(root.split("/")[3:]))
        return [parts[1] for name in names if len(parts := name.split("/")) > 2 and _is_split(parts[0])]
    splits = [each.path for each in os.scandir(root) if _is_split(each.name) and each.is_dir()]
    return [each.name for split in splits for each in os.scandir(split) if each.is_dir()]
