"""Reading a grammar file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from feedline.errors import NotFoundError, RecordError, UsageError
from feedline.source.files import PathLike

MAX_BYTES = 1 << 20
MAX_SYMBOLS = 60_000
"""Rules and the symbols on their right sides, together."""

_PIECE = re.compile(
    r"""\s*(?:
        (?P<comment>\#.*)
      | (?P<mark>->|\|)
      | (?P<terminal>'(?:'|[^']+)')(?=[\s|]|$)
      | (?P<name>(?!['"])(?:(?!->)[^\s|])+)
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Rule:
    """One alternative. Terminals keep their quotes, which tells them from nonterminals."""

    head: str
    body: tuple[str, ...]
    column: int
    line: int

    def __str__(self) -> str:
        return " ".join((self.head, "->", *self.body))


@dataclass(frozen=True, slots=True)
class Grammar:
    """Rules whose first head is the start symbol."""

    rules: tuple[Rule, ...]
    file: str


def is_terminal(symbol: str) -> bool:
    return symbol.startswith("'")


def read_grammar(grammar: PathLike) -> Grammar:
    """From a path, or from the text itself: a string with `->` in it that names no file."""
    if not isinstance(grammar, str | os.PathLike):
        raise UsageError(f"a grammar is a path or the text of its rules, not {type(grammar).__name__}")
    if isinstance(grammar, str) and "->" in grammar and not os.path.isfile(grammar):
        return _parse(grammar.encode(errors="surrogatepass"), "<grammar>")
    path = os.fspath(grammar)
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise NotFoundError(f"cannot read the grammar file: {error}") from None
    return _parse(data, path)


def _parse(data: bytes, file: str) -> Grammar:
    if len(data) > MAX_BYTES:
        raise RecordError(
            f"a grammar may have {MAX_BYTES:,} bytes", file, data.count(b"\n", 0, MAX_BYTES) + 1
        )
    rules: dict[tuple[str, tuple[str, ...]], Rule] = {}
    head, size = None, 0
    for number, line in enumerate(data.splitlines(), 1):
        try:
            pieces = list(_pieces(line.decode("utf-8-sig").rstrip()))
            if not pieces:
                continue
            head, bodies = _alternatives(pieces, head)
            for body in bodies:
                rule, size = Rule(head, body, len(rules), number), size + 1 + len(body)
                if (earlier := rules.setdefault((head, body), rule)) is not rule:
                    raise ValueError(f"the rule {str(rule)[:80]!r} is on line {earlier.line} already")
                if size > MAX_SYMBOLS:
                    raise ValueError(f"a grammar may have {MAX_SYMBOLS:,} rules and symbols in all")
        except UnicodeDecodeError:
            raise RecordError("a grammar file must be UTF-8 text", file, number) from None
        except ValueError as error:
            raise RecordError(str(error), file, number) from None
    # Grammar-VAE's files end with a dummy rule that stands for the padding column, which every codec adds.
    if rules and next(reversed(rules)) == ("Nothing", ("None",)):
        rules.popitem()
    if not rules:
        raise RecordError("the grammar has no rules", file, 1)
    return Grammar(tuple(rules.values()), file)


def _pieces(line: str) -> Iterator[str]:
    at = 0
    while at < len(line):
        if not (match := _PIECE.match(line, at)):
            raise ValueError(
                f"cannot read {line[at:].lstrip()[:30]!r}: a terminal is one or more characters in single "
                "quotes, with a blank or | after it"
            )
        if not match["comment"]:
            yield match[0].lstrip()
        at = match.end()


def _alternatives(pieces: list[str], head: str | None) -> tuple[str, list[tuple[str, ...]]]:
    if pieces[0] == "|" and head is not None:
        right = pieces[1:]
    elif pieces[1:2] == ["->"] and pieces[0] not in ("|", "->") and not is_terminal(pieces[0]):
        head, right = pieces[0], pieces[2:]
    else:
        raise ValueError("expected one nonterminal, then ->, then its alternatives")
    bodies: list[list[str]] = [[]]
    for piece in right:
        if piece == "->":
            raise ValueError("a line may have only one ->")
        if piece == "|":
            bodies.append([])
        else:
            bodies[-1].append(piece)
    return head, [tuple(body) for body in bodies]


def align(grammar: Grammar, model: Grammar, open_heads: tuple[str, ...]) -> Grammar:
    """`grammar` in the order of `model`, each rule keeping its column.

    The two must have the same rules, except that those of `open_heads` may be any that hold only terminals.
    """

    def key(rule: Rule) -> tuple[object, ...]:
        is_open = rule.head in open_heads and all(map(is_terminal, rule.body))
        return (rule.head,) if is_open else (rule.head, rule.body)

    places = {key(rule): place for place, rule in enumerate(model.rules)}
    for rule in grammar.rules:
        if key(rule) not in places:
            reason = f"the constraints do not know the rule {str(rule)!r}; Codec takes any grammar"
            raise RecordError(reason, grammar.file, rule.line)
    present = set(map(key, grammar.rules))
    for rule in model.rules:
        if key(rule) not in present:
            reason = f"the constraints need the rule {str(rule)!r}, which is missing"
            raise RecordError(reason, grammar.file, grammar.rules[-1].line)
    return Grammar(tuple(sorted(grammar.rules, key=lambda rule: places[key(rule)])), grammar.file)
