"""Strings of a grammar as decision sequences and masks, and back.

`Codec`, `programs` and `molecules` make codecs. The other names are for writing constraints.
"""

from feedline.grammar.codec import Codec
from feedline.grammar.constraints import Constraints
from feedline.grammar.languages import molecules, programs
from feedline.kernels.grammar_walk import ANY, ahead, child, choose, decide, force, free, peek, refuse

__all__ = [
    "ANY",
    "Codec",
    "Constraints",
    "ahead",
    "child",
    "choose",
    "decide",
    "force",
    "free",
    "molecules",
    "peek",
    "programs",
    "refuse",
]
