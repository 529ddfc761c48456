"""`fl.text.tokenize`."""

from array import array
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, from_lengths, from_numpy, offsets_of, to_numpy
from feedline.batch.batch import Batch
from feedline.batch.types import plain_type, type_name
from feedline.errors import UnsupportedTypeError
from feedline.source.run import check_cancelled, in_order
from feedline.source.transform import BadRows, Transform, arrow_column
from feedline.text.tokenizer import Encoder, ending_id, load

_CALL_BYTES = 1 << 18
"""Text for one call of the tokenizer, whose results are many times as large."""
_ROW_BYTES = 32
"""What a row costs besides its text, in bytes of text."""
_LONG_ROW = 48
"""Tokens from which an array for each row is quicker than a Python number for each token."""


def tokenize(
    column: str,
    tokenizer: Any,
    eos: bool | str | int = False,
    special_tokens: bool = True,
    into: str = "input_ids",
) -> Transform:
    """For `.map`: adds the int32 tokens of a text column, whole and unpadded whatever the tokenizer's settings.

    `tokenizer` is a Hugging Face name, file or object. `special_tokens` are those that it adds itself, such as
    `[CLS]`. `eos` ends each document with the tokenizer's end token, or with the given token or id.
    """
    encoder, ending = load(tokenizer), None
    if eos is not False and eos is not None:
        ending = ending_id(tokenizer, encoder, eos)
        if special_tokens and _ends_itself(encoder, ending):
            ending = None
    return Tokenize(column, encoder, ending, special_tokens, into)


def _ends_itself(encoder: Encoder, ending: int) -> bool:
    """Whether the tokenizer already puts this token after a text, as BERT does with [SEP]."""
    tokenizer = encoder.tokenizer
    sample = next(
        filter(None, (tokenizer.id_to_token(number) for number in range(8) if number != ending)), ""
    )
    return bool(encoder.encode([sample], True)[0].ids[-1:] == [ending])


class Tokenize(Transform):
    def __init__(
        self, column: str, encoder: Encoder, ending: int | None, special_tokens: bool, into: str
    ) -> None:
        self.inputs, self.encoder, self.ending = [column], encoder, ending
        self.special_tokens, self.into = special_tokens, into
        self.recipe = None if encoder.is_random else [column, encoder.recipe, ending, special_tokens, into]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        name = self.inputs[0]
        kind = plain_type(schema.field(name).type)
        if kind != pa.large_string():
            raise UnsupportedTypeError(
                f"tokenize needs text, and column {name!r} is {type_name(kind)}; declare it or .cast it to 'string'"
            )
        return [pa.field(self.into, pa.large_list(pa.int32()))]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        name = self.inputs[0]
        texts = arrow_column(batch, name)
        if texts.null_count:
            reason = f"expected text, found null; skip such rows, or use .fill_null({{{name!r}: ''}})"
            raise BadRows(dict.fromkeys(np.flatnonzero(to_numpy(texts.is_null())[0]).tolist(), reason), name)
        calls = (offsets_of(texts)[:-1] + _ROW_BYTES * np.arange(len(texts))) // _CALL_BYTES
        edges = [0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), len(texts)]
        jobs = [partial(self._encode, texts, start, stop) for start, stop in pairwise(edges)]
        # A second thread reads the results of one call during the next. But `tokenizers` 1 works on the calling
        # thread too, and was slower on new ones.
        overlaps = len(jobs) > 1 and not self.encoder.is_compiled
        counts, parts = zip(*(in_order(jobs, 2) if overlaps else [job() for job in jobs]))
        lengths = np.concatenate(counts)
        tokens = _join(parts, lengths)
        return {self.into: from_lengths(lengths, from_numpy(tokens))}

    def _encode(self, column: pa.Array, start: int, stop: int) -> tuple[Rows, Array]:
        check_cancelled()
        texts = column[start:stop].to_pylist()
        try:
            encodings = self.encoder.encode(texts, self.special_tokens)
        except Exception:
            if reasons := self._refusals(texts, start):
                raise BadRows(reasons, self.inputs[0]) from None
            raise
        lengths = np.fromiter(map(len, encodings), np.int64, len(texts))
        if self.encoder.is_compiled and lengths.sum() > _LONG_ROW * len(texts):
            tokens = _join(list(map(np.from_dlpack, map(attrgetter("ids_dlpack"), encodings))), lengths)
        else:
            joined = array("I")
            list(map(joined.fromlist, map(attrgetter("ids"), encodings)))
            tokens = np.frombuffer(joined, np.int32)
        if self.ending is None:
            return lengths, tokens
        return lengths + 1, np.insert(tokens, np.cumsum(lengths), self.ending)

    def _refusals(self, texts: list[str], first: int) -> dict[int, str]:
        reasons = {}
        for row, text in enumerate(texts, first):
            try:
                self.encoder.encode([text], self.special_tokens)
            except Exception as error:  # The library raises nothing narrower.
                reasons[row] = f"the tokenizer refuses it: {error}"
        return reasons


def _join(parts: Sequence[Array], lengths: Rows) -> Array:
    return np.concatenate(parts, out=allocate((int(lengths.sum()),), np.int32))
