"""What the writers and the readers of dense files (HDF5 and npz) must agree on."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from feedline.batch.padding import Pad

KDD_TENSORS = {"boxes": "box_loc/data", "features": "box_feat/data", "class_labels": "class_labels/data"}
KDD_QUERIES, KDD_OTHERS = "querys/data", "others/data"
KDD_NUMBERS = ("product_id", "image_h", "image_w", "num_boxes", "query_id")
"""The columns of KDD_OTHERS."""
KDD_COLUMNS = (*KDD_NUMBERS[:4], *KDD_TENSORS, "query", "query_id")

NOTE = "feedline.padded"
"""The name of the file's note on its padded columns: a root attribute in HDF5, the start of an npz comment."""


class Padded(NamedTuple):
    lengths: str
    """The name of the array that has each row's true length."""
    pad: Pad


def encode_note(padded: Mapping[str, Padded]) -> str:
    return json.dumps(
        {name: {"lengths": each.lengths, **each.pad._asdict()} for name, each in padded.items()}
    )


def decode_note(note: str) -> dict[str, Padded]:
    return {name: Padded(each.pop("lengths"), Pad(**each)) for name, each in json.loads(note).items()}
