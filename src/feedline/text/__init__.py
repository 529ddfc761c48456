"""Text, ready for a language model: tokens, and rows packed full of them."""

from feedline.text.packing import Packed, pack
from feedline.text.tokenizing import tokenize

__all__ = ["Packed", "pack", "tokenize"]
