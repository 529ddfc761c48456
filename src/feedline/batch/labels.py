"""What a column's values stand for. A schema carries it in the field's metadata."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_CLASSES, _MEDIA = b"feedline.classes", b"feedline.media"


def with_classes(field: pa.Field, names: Sequence[str]) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), _CLASSES: json.dumps(list(names))})


def classes_of(field: pa.Field) -> list[str] | None:
    """The name of each class number."""
    names: list[str] | None = json.loads((field.metadata or {}).get(_CLASSES, "null"))
    return names


def with_media(field: pa.Field, feature: dict[str, Any]) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), _MEDIA: json.dumps(feature)})


def media_of(field: pa.Field) -> dict[str, Any] | None:
    """Hugging Face's description of a column of encoded images, sounds or the like."""
    feature: dict[str, Any] | None = json.loads((field.metadata or {}).get(_MEDIA, "null"))
    return feature
