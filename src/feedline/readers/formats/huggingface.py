"""Hugging Face datasets: a `save_to_disk` folder, or a copy of a Hub repository of Parquet files."""

import json
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from feedline.batch.labels import with_classes, with_media
from feedline.batch.types import plain_type, tensor_type
from feedline.errors import DataError, UsageError
from feedline.extras import require
from feedline.readers.binary import parsing
from feedline.readers.formats import arrow, parquet
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile

_SPLIT_WORD = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(test)(?:ing)?|validation|valid|val|dev)(?![a-z])")
_MEDIA = ("Image", "Audio", "Video", "Pdf")
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
Splits = dict[str, list[InputFile]]


def claims(files: list[InputFile]) -> bool:
    names = {file.name for file in files if file.listed}
    shards = [
        match for name in names if name.endswith(".parquet") and (match := parquet.SHARD.fullmatch(name))
    ]
    on_disk = "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= names
    return on_disk or any(match[1] and match[2] != "part" for match in shards)


def pick(files: list[InputFile]) -> list[InputFile]:
    return files


def read(files: list[InputFile], split: str | None = None, config: str | None = None) -> Source:
    """`split` is needed where there are several, and `config` where the Hub layout has no default."""
    named = {file.name: file for file in files}
    if len(named) < len(files):
        raise UsageError("read one Hugging Face folder at a time, and join the stores with fl.concat")
    on_disk = "dataset_dict.json" in named or "state.json" in named
    if on_disk and config is not None:
        raise UsageError("a folder from save_to_disk has no configurations; drop config=")
    splits = _disk_splits(named) if on_disk else _choose("config", _hub_configs(named), config, "default")
    shards = _choose("split", splits, split, None)
    if not shards:
        raise DataError(f"{posixpath.dirname(files[0].path)} has no data files for this split")
    parquet.check_complete(shards)
    info = named.get(posixpath.join(posixpath.dirname(shards[0].name), "dataset_info.json"))
    features = _json(info, lambda content: dict(content.get("features") or {})) if info else {}
    plan = (arrow if on_disk else parquet).plan_files(shards, lambda schema: _adapted(schema, features))
    return Planned(replace(plan, recipe=["huggingface", plan.recipe]))


def _choose(option: str, choices: dict[str, Any], name: str | None, default: str | None) -> Any:
    if not choices:
        raise DataError("this is not a Hugging Face folder: it has neither state.json nor Parquet files")
    if name is None:
        name = next(iter(choices)) if len(choices) == 1 else default
    if name not in choices:
        raise UsageError(f"choose one with {option}=: there are {', '.join(map(repr, choices))}")
    return choices[name]


def _json(file: InputFile, take: Callable[[Any], Any]) -> Any:
    with parsing(file, "Hugging Face's JSON", *_MALFORMED):
        return take(json.loads(file.read().to_pybytes()))


def _disk_splits(named: dict[str, InputFile]) -> Splits:
    def present(name: str, lister: InputFile) -> InputFile:
        if name not in named:
            raise DataError(f"{lister.path} lists {name}, which is missing")
        return named[name]

    def shards(folder: str, state: InputFile) -> list[InputFile]:
        names = _json(state, lambda content: [folder + each["filename"] for each in content["_data_files"]])
        return [present(name, state) for name in names]

    if index := named.get("dataset_dict.json"):
        names = _json(index, lambda content: list(map(str, content["splits"])))
        return {name: shards(f"{name}/", present(f"{name}/state.json", index)) for name in names}
    state = named["state.json"]
    return {_json(state, lambda content: str(content.get("_split") or "train")): shards("", state)}


def _hub_configs(named: dict[str, InputFile]) -> dict[str, Splits]:
    data = [file for name, file in named.items() if name.endswith(".parquet")]
    if (card := named.get("README.md")) and (declared := _declared_configs(card, data)):
        return declared
    configs: dict[str, list[InputFile]] = {}
    for file in data:
        folder = (match := parquet.SHARD.fullmatch(file.name)) and match[1]
        configs.setdefault("default" if folder in (None, "data") else str(folder), []).append(file)
    return {name: _splits_by_name(files) for name, files in configs.items()}


def _splits_by_name(files: list[InputFile]) -> Splits:
    splits: Splits = {}
    for file in files:
        if shard := parquet.SHARD.fullmatch(file.name):
            name = shard[2]
        elif word := _SPLIT_WORD.search(file.name):
            name = word[1] or word[2] or "validation"
        else:
            name = "train"
        splits.setdefault(name, []).append(file)
    return splits


def _declared_configs(card: InputFile, data: list[InputFile]) -> dict[str, Splits]:
    """What the YAML block at the top of a README says."""
    block = re.match(rb"\s*---\s*\n(.*?)\n---", card.read().to_pybytes(), re.DOTALL)
    if not block:
        return {}
    yaml, configs = require("yaml", "huggingface", "pyyaml"), {}
    with parsing(card, "a dataset card", yaml.YAMLError, *_MALFORMED):
        for config in (yaml.safe_load(block[1]) or {}).get("configs", ()):
            folder, given = config.get("data_dir", ""), config.get("data_files")
            if given is None:
                splits = _splits_by_name(_matching(data, folder, "**"))
            else:
                by_split = isinstance(given, list) and all(isinstance(each, dict) for each in given)
                entries = given if by_split else [{"split": "train", "path": given}]
                splits = {str(each["split"]): _matching(data, folder, each["path"]) for each in entries}
            configs[str(config["config_name"])] = splits
            if config.get("default"):
                configs["default"] = splits
    return configs


def _matching(files: list[InputFile], folder: str, patterns: str | list[str]) -> list[InputFile]:
    def matches(parts: list[str], pattern: list[str]) -> bool:
        if pattern[:1] == ["**"]:
            return any(matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
        if not (parts and pattern):
            return not (parts or pattern)
        return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])

    paths = [posixpath.join(folder, each) for each in ([patterns] if isinstance(patterns, str) else patterns)]
    split = [re.sub(r"(\*\*/)+", "**/", posixpath.normpath(path)).split("/") for path in paths]
    return [file for pattern in split for file in files if matches(file.name.split("/"), pattern)]


def _adapted(schema: pa.Schema, features: dict[str, Any]) -> pa.Schema:
    """The schema with Hugging Face's features turned into types and metadata of our own."""
    try:
        saved = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = features or saved.get("info", {}).get("features") or {}
        return pa.schema([_described(field, features.get(field.name)) for field in schema])
    except _MALFORMED as error:
        raise DataError(f"the dataset's features are malformed: {error!r}") from None


def _described(field: pa.Field, feature: Any) -> pa.Field:
    own = {key: value for key, value in (field.metadata or {}).items() if not key.startswith(b"ARROW:ext")}
    field = pa.field(field.name, _typed(field.type, feature), metadata=own)
    name = feature.get("_type") if isinstance(feature, dict) else None
    if name == "ClassLabel":
        return with_classes(field, feature["names"])
    return with_media(field, feature) if name in _MEDIA else field


def _typed(kind: pa.DataType, feature: Any) -> pa.DataType:
    """Its `Array2D` to `Array5D` are stored as lists of any length, and become tensors."""
    if not re.search(r"Array[2-5]D", json.dumps(feature)):
        return kind
    kind = plain_type(kind)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _typed(field.type, feature.get(field.name))) for field in kind])
    if "shape" not in feature:
        inner = _typed(kind.value_type, feature[0] if isinstance(feature, list) else feature["feature"])
        return pa.list_(inner, kind.list_size) if pa.types.is_fixed_size_list(kind) else pa.large_list(inner)
    first, *others = feature["shape"]
    for _ in feature["shape"]:
        kind = kind.value_type
    return pa.large_list(tensor_type(kind, others)) if first is None else tensor_type(kind, [first, *others])
