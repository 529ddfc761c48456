"""The general parser, for grammars that have no LALR(2) tables."""

import threading
from collections.abc import Iterator
from typing import Any

from feedline.extras import require
from feedline.grammar.numbering import Numbering
from feedline.kernels.grammar_walk import AMBIGUOUS, BAD_TOKEN, TOO_BIG, TOO_HARD, Stop, Walk
from feedline.settings import limits


class Earley:
    """Lark's Earley parser, over our own tokens. It makes the tree that the table-driven parser would."""

    def __init__(self, numbering: Numbering) -> None:
        self._lark = lark = require("lark", "grammar")
        self._numbering, self._lock, self._work = numbering, threading.Lock(), 0

        class Tokens(lark.lexer.Lexer):  # type: ignore[name-defined]
            def __init__(self, _: Any) -> None:
                pass

            def lex(self, text: str) -> Iterator[Any]:
                return (lark.Token(f"T{ord(token)}", token, at) for at, token in enumerate(text))

        lines = [f"%declare T{token}" for token in range(1, len(numbering.terminals))]
        for head in range(len(numbering.heads)):
            alternatives = (
                " ".join(f"n{~s}" if s < 0 else f"T{s}" for s in numbering.bodies[rule]) + f" -> r{rule}"
                for rule in numbering.rules_of(head)
            )
            lines.append(f"n{head}: " + "\n | ".join(alternatives))
        self._parser = lark.Lark("\n".join(lines), start="n0", lexer=Tokens, ambiguity="forest")

        # Earley's time can be cubic, and Lark has no limit of its own.
        engine, spend = self._parser.parser.parser, self._spend

        class Counted(engine.SymbolNode):  # type: ignore[name-defined]
            __slots__ = ()

            def add_family(self, *family: Any) -> None:
                spend()
                super().add_family(*family)

        engine.SymbolNode = Counted

    def _spend(self) -> None:
        self._work += 1
        if self._work > limits.parser_work:
            raise Stop(TOO_HARD, 0)

    def parse(self, walk: Walk, count: int) -> None:
        """Turn the first `count` tokens of `walk` into its tree, or set its fault."""
        try:
            self._place(walk, self._forest(walk["tokens"][:count].tolist()))
        except Stop as stop:
            walk["fault"], token = stop.args
            walk["where"], walk["wanted"] = walk["token_start"][token], walk["tokens"][token]

    def _forest(self, tokens: list[int]) -> Any:
        with self._lock:
            self._work = 0
            try:
                return self._parser.parse("".join(map(chr, tokens)))
            except self._lark.UnexpectedToken as error:
                raise Stop(BAD_TOKEN, error.token.start_pos) from None
            except self._lark.UnexpectedEOF:
                raise Stop(BAD_TOKEN, len(tokens)) from None

    def _place(self, walk: Walk, root: Any) -> None:
        nodes, rules, firsts = [root], [], []
        for node in nodes:
            # The forest holds a rule's symbols as a chain of pairs that runs from right to left.
            children, link = [], node
            while link is not None:
                packed, *rivals = link.children
                if rivals:
                    raise Stop(AMBIGUOUS, node.start)
                if isinstance(packed.right, type(root)):
                    children.append(packed.right)
                link = packed.left
            rules.append(int(packed.rule.alias[1:]))
            firsts.append(len(nodes))
            nodes += reversed(children)
            if len(nodes) > walk["max_nodes"]:
                raise Stop(TOO_BIG, node.start)
        walk["nodes"] = count = len(nodes)
        walk["rule"][:count], walk["first"][:count] = rules, firsts
        walk["head"][:count] = [self._numbering.rule_head[rule] for rule in rules]
        walk["start"][:count] = walk["token_start"][[node.start for node in nodes]]
