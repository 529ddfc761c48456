"""The two built-in languages."""

from types import ModuleType

from feedline.grammar.codec import Codec
from feedline.grammar.constraints import Constraints
from feedline.grammar.rules import Grammar, align, read_grammar
from feedline.kernels import grammar_molecules, grammar_programs
from feedline.source.files import PathLike


def programs(grammar: PathLike | None = None, max_steps: int = 80) -> Codec:
    """SD-VAE's programs, such as `v3=sin(v0);return:v3`. A `grammar` file may order the rules otherwise."""
    constraints = Constraints(
        grammar_programs.program,
        grammar_programs.EXTRA,
        skip_forced=True,
        reasons=grammar_programs.REASONS,
        version="programs 1",
    )
    return Codec(_rules(grammar_programs, grammar), max_steps, constraints)


def molecules(grammar: PathLike | None = None, max_steps: int = 278, lossy: bool = False) -> Codec:
    """SD-VAE's molecules, in SMILES. A `grammar` file may order the rules otherwise.

    The encoding has no step for the digit of a positive charge, so `[N+2]` is refused unless `lossy`.
    """
    constraints = Constraints(
        grammar_molecules.molecule,
        grammar_molecules.EXTRA,
        reasons=grammar_molecules.REASONS,
        option=int(lossy),
        version="molecules 1",
    )
    return Codec(_rules(grammar_molecules, grammar), max_steps, constraints, spaces=False)


def _rules(language: ModuleType, grammar: PathLike | None) -> Grammar:
    """The walks count alternatives in the built-in order, so a user's rules are put into it."""
    own = read_grammar(language.GRAMMAR)
    return align(own if grammar is None else read_grammar(grammar), own, language.OPEN_HEADS)
