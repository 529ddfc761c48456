"""The language of SD-VAE's molecules (Dai et al., 2018): its grammar, and the walk with its constraints.

Throughout, `spare` is the valence that an atom has left, and `last` says that no atom follows this part of
the tree. `walk.option` is set if the digit of a positive charge may be lost.
"""

from collections.abc import Iterable

import numpy as np

from feedline.kernels.grammar_compile import part, recursive_part
from feedline.kernels.grammar_walk import (
    ANY,
    ENCODE,
    SAMPLE,
    Walk,
    ahead,
    child,
    choose,
    decide,
    force,
    free,
    peek,
    refuse,
)

_ALIPHATIC = {"B": 3, "C": 4, "N": 3, "O": 2, "S": 6, "P": 7, "F": 1, "I": 1, "Cl": 1, "Br": 1}
_AROMATIC = {"c": 4, "n": 3, "o": 2, "s": 6}
_BONDS = {"-": 1, "=": 2, "#": 3, "/": 1, "\\": 1}
_SLOTS = 8


def _any_of(terminals: Iterable[object]) -> str:
    return " | ".join(f"'{terminal}'" for terminal in terminals)


GRAMMAR = f"""
smiles            -> chain
atom              -> bracket_atom | aliphatic_organic | aromatic_organic
aliphatic_organic -> {_any_of(_ALIPHATIC)}
aromatic_organic  -> {_any_of(_AROMATIC)}
bracket_atom      -> '[' BAI ']'
BAI               -> isotope symbol BAC | symbol BAC | isotope symbol | symbol
BAC               -> chiral BAH | BAH | chiral
BAH               -> hcount charge | charge | hcount
symbol            -> aliphatic_organic | aromatic_organic
isotope           -> DIGIT | DIGIT DIGIT | DIGIT DIGIT DIGIT
DIGIT             -> {_any_of(range(1, _SLOTS + 1))}
chiral            -> '@' | '@@'
hcount            -> 'H' | 'H' DIGIT
charge            -> '-' | '-' DIGIT | '+' | '+' DIGIT
bond              -> {_any_of(_BONDS)}
ringbond          -> DIGIT | bond DIGIT
branched_atom     -> atom | atom BB | atom RB | atom RB BB
RB                -> ringbond | ringbond RB
BB                -> branch | branch BB
branch            -> '(' chain ')' | '(' bond chain ')'
chain             -> branched_atom | branched_atom chain | branched_atom bond chain
"""
OPEN_HEADS = ("chiral",)
EXTRA = (*(f"close ring {slot + 1}" for slot in range(_SLOTS)), "open a ring")
_LOST_DIGIT, _RING_NUMBER, _RING_LEFT_OPEN, _NO_VALENCE = range(4)
_VALENCE = "the atom's valence is exceeded"
REASONS: dict[str | int, str] = {
    **dict.fromkeys(
        ("aliphatic_organic", "aromatic_organic", "BAH", "DIGIT", "charge", "bond", "BB"), _VALENCE
    ),
    **dict.fromkeys(("branched_atom", "RB"), f"a ring is left open, or {_VALENCE}"),
    "ringbond": "a ring that was opened with a bond symbol must be closed with one",
    "extra": f"a ring is left open, or joins atoms that are joined already, or {_VALENCE}",
    _LOST_DIGIT: "the encoding has no step for the digit of a positive charge; lossy=True drops the digit",
    _RING_NUMBER: "a new ring must take the lowest digit that is free and was not closed on this atom",
    _RING_LEFT_OPEN: "a ring is left open",
    _NO_VALENCE: _VALENCE,
}

_VALENCES = np.array([*_ALIPHATIC.values(), *_AROMATIC.values()])
_ORDERS = np.array([*_BONDS.values()])
_FIRST_AROMATIC, _TOP_ORDER = len(_ALIPHATIC), max(_BONDS.values())
# Sets of elements by the least valence needed, and of bonds by the highest order allowed.
_ELEMENTS_FROM = np.array([sum(1 << i for i, v in enumerate(_VALENCES) if v >= need) for need in range(4)])
_BONDS_UP_TO = np.array([sum(1 << i for i, o in enumerate(_ORDERS) if o <= cap) for cap in range(4)])

# Alternatives, by head.
_BRACKET, _PLAIN_AROMATIC = 0, 2
_MINUS, _MINUS_DIGIT, _PLUS, _PLUS_DIGIT = range(4)
_FIRST_AND_SECOND, _SECOND, _FIRST = range(3)  # BAC and BAH
_BARE, _BRANCHES, _RINGS, _BOTH = range(4)
_END, _MORE, _BOND_AND_MORE = range(3)  # Lists and chains
_WITH_BOND = _WITH_DIGIT = 1
_OPEN_RING = _SLOTS

# Places in `walk.memory`. Each slot has an opener and the order written there (0 if none). Then come sets of
# slots: those that are open, and those that the current atom is barred from closing.
_OPENER, _ORDER, _OPEN, _BARRED = 0, _SLOTS, 2 * _SLOTS, 2 * _SLOTS + 1
_FULL = (1 << _SLOTS) - 1
_NO_PARENT = -1


@part
def _bond(walk: Walk, node: int, cap: int) -> int:
    return _ORDERS[choose(walk, node, _BONDS_UP_TO[max(0, min(cap, _TOP_ORDER))])]


@part
def _count(walk: Walk, node: int, cap: int) -> int:
    return choose(walk, child(walk, node, 0), (1 << max(0, cap)) - 1) + 1


@part
def _element(walk: Walk, node: int, aromatic: bool, need: int) -> int:
    first = _FIRST_AROMATIC if aromatic else 0
    return _VALENCES[first + choose(walk, node, _ELEMENTS_FROM[need] >> first)] - need


@part
def _charge(walk: Walk, node: int, room: int) -> int:
    """The valence that a charge adds."""
    allowed = ANY if room else 1 << _PLUS | 1 << _PLUS_DIGIT
    if walk.mode == SAMPLE and not walk.option:
        allowed &= ~(1 << _PLUS_DIGIT)  # The masks allow it, but it would be refused just below.
    sign = choose(walk, node, allowed)
    if sign == _PLUS_DIGIT:
        digit = child(walk, node, 0)
        if not walk.option:
            refuse(walk, digit, _LOST_DIGIT)
        force(walk, digit, peek(walk, digit) if walk.mode == ENCODE else 0)
    if sign == _MINUS_DIGIT:
        return -_count(walk, node, room)
    return -1 if sign == _MINUS else 1


@part
def _bracket_atom(walk: Walk, node: int, need: int) -> int:
    choose(walk, node, ANY)
    inside = child(walk, node, 0)
    parts = choose(walk, inside, ANY)
    isotopes = 1 - parts % 2
    if isotopes:
        free(walk, child(walk, inside, 0))
    symbol = child(walk, inside, isotopes)
    aromatic = choose(walk, symbol, ANY) == 1
    spare = _element(walk, child(walk, symbol, 0), aromatic, need)
    if parts >= 2:
        return spare

    node = child(walk, inside, isotopes + 1)
    parts = choose(walk, node, ANY)
    if parts != _SECOND:
        free(walk, child(walk, node, 0))
    if parts == _FIRST:
        return spare

    node = child(walk, node, int(parts == _FIRST_AND_SECOND))
    parts = choose(walk, node, ANY if spare else ~(1 << _FIRST))
    if parts != _FIRST:
        both = int(parts == _FIRST_AND_SECOND)
        spare += _charge(walk, child(walk, node, both), max(0, spare - both))
    if parts != _SECOND:
        hydrogens = child(walk, node, 0)
        spare -= _count(walk, hydrogens, spare) if choose(walk, hydrogens, ANY) == _WITH_DIGIT else 1
    return spare


@part
def _opened_by(walk: Walk, atom: int) -> int:
    memory, slots = walk.memory, 0
    for slot in range(_SLOTS):
        slots |= int(memory[_OPENER + slot] == atom) << slot
    return slots & memory[_OPEN]


@part
def _closable(walk: Walk, budget: int) -> int:
    memory, slots = walk.memory, 0
    for slot in range(_SLOTS):
        slots |= int(max(1, memory[_ORDER + slot]) <= budget) << slot
    return slots & memory[_OPEN] & ~memory[_BARRED]


@part
def _can_close_all(walk: Walk, budget: int) -> bool:
    """Whether this atom could close every open ring, lightest first, counting 1 for each."""
    memory = walk.memory
    for order in range(1, _TOP_ORDER + 1):
        for slot in range(_SLOTS):
            if memory[_OPEN] >> slot & 1 and max(1, memory[_ORDER + slot]) == order:
                if _opened_by(walk, memory[_OPENER + slot]) & _closable(walk, budget) != 1 << slot:
                    return False
                budget -= 1
    return True


@part
def _can_take_ring(walk: Walk, budget: int) -> bool:
    return budget > 0 and (walk.memory[_OPEN] != _FULL or _closable(walk, budget) != 0)


@part
def _rings(walk: Walk, node: int, atom: int, budget: int, must_close: bool) -> int:
    """A list of ring bonds. Returns what is left of `budget`."""
    memory, closed_here = walk.memory, 0
    while True:
        if budget < 1:
            refuse(walk, node, _NO_VALENCE)
        if must_close and not _can_close_all(walk, budget):
            refuse(walk, node, _RING_LEFT_OPEN)
        ringbond = ahead(walk, node, 0)
        digit = ahead(walk, ringbond, 0)
        written, taken = peek(walk, digit), memory[_OPEN]
        allowed = _closable(walk, budget) | int(not must_close and taken != _FULL) << _OPEN_RING
        slot = decide(walk, digit, allowed, written if taken >> max(0, written) & 1 else _OPEN_RING)
        opening = slot == _OPEN_RING
        if opening:
            slot = 0
            while (taken | closed_here) >> slot & 1:
                slot += 1
            if slot == _SLOTS or (walk.mode == ENCODE and slot != written):
                refuse(walk, digit, _RING_NUMBER)
            memory[_OPENER + slot], memory[_ORDER + slot] = atom, 0
        else:
            closed_here |= 1 << slot
        memory[_BARRED] |= _opened_by(walk, memory[_OPENER + slot]) | 1 << slot
        memory[_OPEN] ^= 1 << slot
        force(walk, digit, slot)

        order = 0
        if choose(walk, ringbond, 1 << _WITH_BOND if memory[_ORDER + slot] else ANY) == _WITH_BOND:
            order = _bond(walk, child(walk, ringbond, 0), budget)
        memory[_ORDER + slot] = order
        budget -= max(1, order)

        if must_close:
            allowed = 1 << (_MORE if memory[_OPEN] else _END)
        else:
            allowed = ANY if _can_take_ring(walk, budget) else 1 << _END
        if choose(walk, node, allowed) == _END:
            return budget
        node = child(walk, node, 1)


@part
def _atom_with_rings(walk: Walk, node: int, parent: int, continues: bool, last: bool) -> tuple[int, int]:
    """All of a branched atom but its branches. Returns its spare valence, and its list of branches or 0."""
    reserve = int(last and walk.memory[_OPEN] != 0)
    need = reserve + int(parent != _NO_PARENT) + int(continues)
    atom = ahead(walk, node, 0)
    kind = choose(walk, atom, ANY)
    if kind == _BRACKET:
        spare = reserve + _bracket_atom(walk, child(walk, atom, 0), need)
    else:
        spare = reserve + _element(walk, child(walk, atom, 0), kind == _PLAIN_AROMATIC, need)

    walk.memory[_BARRED] = _opened_by(walk, parent)
    if reserve:
        allowed = 1 << _BRANCHES | int(_can_close_all(walk, spare)) << _RINGS | int(spare >= 2) << _BOTH
    else:
        allowed = 1 << _BARE | int(spare >= 1) << _BRANCHES | int(_can_take_ring(walk, spare - 1)) << _BOTH
        allowed |= int(not last and _can_take_ring(walk, spare)) << _RINGS
    parts = choose(walk, node, allowed)
    both = int(parts == _BOTH)
    if parts >= _RINGS:
        spare = both + _rings(walk, child(walk, node, 1), node, spare - both, last and not both)
    return spare, child(walk, node, 1 + both) if parts & _BRANCHES else 0


@recursive_part
def _chain(walk: Walk, node: int, parent: int, last: bool) -> int:
    """Returns the spare valence of the chain's first atom."""
    link = choose(walk, node, ANY)
    atom, ends = child(walk, node, 0), last and link == _END
    spare, branches = _atom_with_rings(walk, atom, parent, link != _END, ends)
    while branches:
        more = int(choose(walk, branches, ANY if spare > 1 else 1 << _END) == _MORE)
        branch = child(walk, branches, 0)
        inner = _chain(walk, ahead(walk, branch, 0), atom, ends and not more)
        if choose(walk, branch, ANY) == _WITH_BOND:
            spare -= _bond(walk, child(walk, branch, 0), min(spare - more, inner + 1))
        else:
            spare -= 1
        branches = child(walk, branches, 1) if more else 0
    if link != _END:
        rest = _chain(walk, child(walk, node, link), atom, last)
        if link == _BOND_AND_MORE:
            spare -= _bond(walk, child(walk, node, 1), min(spare, rest) + 1) - 1
    return spare


@part
def molecule(walk: Walk, root: int) -> None:
    choose(walk, root, ANY)
    # Constants would be typed as literals, and make Numba compile a second copy of the recursion.
    _chain(walk, child(walk, root, 0), np.int64(_NO_PARENT), np.bool_(True))  # type: ignore[arg-type]
    if walk.memory[_OPEN]:
        refuse(walk, root, _RING_LEFT_OPEN)
