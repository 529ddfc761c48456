"""A Hugging Face tokenizer, from wherever the user has it, that neither cuts nor pads."""

import json
import os
from typing import Any

import xxhash

from feedline.errors import NotFoundError, UnsupportedTypeError, UsageError
from feedline.extras import require

_ENDINGS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")


class Encoder:
    """A copy of a tokenizer, so that the user's own keeps its settings.

    `tokenizers` 1 has another interface than the 0.x releases, which `transformers` requires.
    """

    def __init__(self, definition: str, splits_special_tokens: bool = False) -> None:
        self.definition, self.splits_special_tokens = definition, splits_special_tokens
        tokenizer = require("tokenizers", "text").Tokenizer.from_str(definition)
        self.is_random = bool(getattr(tokenizer.model, "dropout", None))
        self.is_compiled = hasattr(tokenizer, "compile")
        if self.is_compiled:
            tokenizer.truncation = tokenizer.padding = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_truncation()
            tokenizer.no_padding()
            tokenizer.encode_special_tokens = splits_special_tokens
        self.tokenizer = tokenizer

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.definition, self.splits_special_tokens)

    @property
    def recipe(self) -> list[Any]:
        return [xxhash.xxh3_128_hexdigest(self.definition.encode()), self.splits_special_tokens]

    def encode(self, texts: list[str], special_tokens: bool) -> Any:
        if not self.is_compiled:
            return self.tokenizer.encode_batch_fast(texts, add_special_tokens=special_tokens)
        return self.tokenizer.encode_batch(
            texts, add_special_tokens=special_tokens, encode_special_tokens=self.splits_special_tokens
        )


def load(tokenizer: Any) -> Encoder:
    """From a name on the Hub, a `tokenizer.json` or its folder, or an object of `tokenizers` or `transformers`."""
    require("tokenizers", "text")
    if isinstance(tokenizer, str | os.PathLike):
        path = _find(tokenizer, "tokenizer.json")
        try:
            with open(path, encoding="utf-8-sig") as file:
                return Encoder(file.read())
        except Exception as error:  # The library raises nothing narrower.
            raise UsageError(f"{path} is not a tokenizer.json: {error}") from None
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if type(inner).__name__ == "CompiledTokenizer":
        return Encoder(inner.__reduce__()[1][0].decode())
    if not hasattr(inner, "to_str"):
        raise UnsupportedTypeError(
            f"expected a tokenizer's name, its tokenizer.json or a fast tokenizer, not {type(tokenizer).__name__}"
        )
    splits = getattr(tokenizer, "split_special_tokens", False) or getattr(
        inner, "encode_special_tokens", False
    )
    return Encoder(inner.to_str(), bool(splits))


def _find(name: str | os.PathLike[str], file: str) -> str:
    path = os.path.expanduser(name)
    is_local = not isinstance(name, str) or name.endswith(".json") or name.startswith(("/", ".", "~"))
    if is_local or os.path.exists(path):
        path = os.path.join(path, file) if os.path.isdir(path) else path
        if not os.path.isfile(path):
            raise NotFoundError(f"there is no tokenizer at {path}")
        return path
    try:
        return str(require("huggingface_hub", "text").hf_hub_download(name, file))
    except (OSError, ValueError) as error:
        raise NotFoundError(
            f"{name} is not a local path, and the Hub gave no {file} for it: {error}"
        ) from error


def _declared_ending(tokenizer: Any) -> str | None:
    if not isinstance(tokenizer, str | os.PathLike):
        return getattr(tokenizer, "eos_token", None)
    path = os.path.expanduser(tokenizer)
    if os.path.isfile(path) and os.path.basename(path) != "tokenizer.json":
        return None  # The settings beside it may be another tokenizer's.
    try:
        home = os.path.dirname(os.path.abspath(path)) if os.path.isfile(path) else tokenizer
        with open(_find(home, "tokenizer_config.json"), encoding="utf-8-sig") as file:
            token = json.load(file).get("eos_token")
    except NotFoundError:
        return None
    return token.get("content") if isinstance(token, dict) else token


def ending_id(tokenizer: Any, encoder: Encoder, eos: bool | str | int) -> int:
    """The id of the token that `eos` names or, if it is True, of the one that ends this tokenizer's documents."""
    inner = encoder.tokenizer
    if eos is True:
        usual = [token for token in _ENDINGS if inner.token_to_id(token) is not None]
        eos = _declared_ending(tokenizer) or (usual[0] if len(usual) == 1 else "")
        if not eos:
            raise UsageError("cannot tell which token ends a document; name it, as in eos='</s>'")
    if isinstance(eos, str):
        number: int | None = inner.token_to_id(eos)
    else:
        number = int(eos) if 0 <= eos < 2**31 and inner.id_to_token(int(eos)) is not None else None
    if number is None:
        raise UsageError(f"eos={eos!r} is not in the tokenizer's vocabulary")
    return number
