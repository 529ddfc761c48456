"""The language of SD-VAE's programs (Dai et al., 2018): its grammar, and the walk with its constraints."""

from feedline.kernels.grammar_compile import part
from feedline.kernels.grammar_walk import ANY, Walk, child, choose, decide, force, free, peek


def _digits(first: int) -> str:
    return " | ".join(f"'{digit}'" for digit in range(first, 10))


GRAMMAR = f"""
program          -> stat_list
stat_list        -> stat | stat_list ';' stat
stat             -> assign_stat | return_stat
assign_stat      -> lhs '=' rhs
return_stat      -> 'return' ':' lhs
lhs              -> var
var              -> 'v' var_id
var_id           -> {_digits(0)}
rhs              -> expr
expr             -> unary_expr | binary_expr
unary_expr       -> unary_op operand | unary_func '(' operand ')'
binary_expr      -> operand binary_op operand
unary_op         -> '-'
unary_func       -> 'sin' | 'cos' | 'exp'
binary_op        -> '+' | '-' | '*' | '/'
operand          -> var | immediate_number
immediate_number -> digit
digit            -> {_digits(1)}
"""
OPEN_HEADS = ("unary_op", "unary_func", "binary_op", "digit")
VARIABLES = 10
EXTRA = (*(f"v{number}" for number in range(VARIABLES)), "unused")
REASONS: dict[str | int, str] = {
    "stat_list": f"a program has at most {VARIABLES} statements",
    "stat": "the last statement must be a return, and no other may be",
    "extra": "a variable is assigned once, and read only after that",
}
_ALL_VARIABLES = (1 << VARIABLES) - 1
_SINGLE = _ASSIGN = _UNARY = _VARIABLE = 0
_RETURN = 1


@part
def _only_child(walk: Walk, node: int) -> int:
    force(walk, node, 0)
    return child(walk, node, 0)


@part
def _variable(walk: Walk, var: int, allowed: int) -> int:
    digit = _only_child(walk, var)
    number = decide(walk, var, allowed, peek(walk, digit))
    force(walk, digit, number)
    return number


@part
def _operand(walk: Walk, node: int, defined: int) -> None:
    if choose(walk, node, ANY) == _VARIABLE:
        _variable(walk, child(walk, node, 0), defined)
    else:
        free(walk, child(walk, node, 0))


@part
def _expression(walk: Walk, node: int, defined: int) -> None:
    unary = choose(walk, node, ANY) == _UNARY
    node = child(walk, node, 0)
    choose(walk, node, ANY)
    if not unary:
        _operand(walk, child(walk, node, 0), defined)
    operator = 0 if unary else 1
    free(walk, child(walk, node, operator))
    _operand(walk, child(walk, node, operator + 1), defined)


@part
def program(walk: Walk, root: int) -> None:
    # The list leans left, so its length is decided first and its statements are met last to first.
    statements, count = walk.memory, 0
    spine = _only_child(walk, root)
    while choose(walk, spine, ANY if count < VARIABLES - 1 else 1 << _SINGLE) != _SINGLE:
        statements[count] = child(walk, spine, 1)
        spine = child(walk, spine, 0)
        count += 1
    statements[count] = child(walk, spine, 0)

    defined = 1
    for index in range(count, -1, -1):
        force(walk, statements[index], _ASSIGN if index else _RETURN)
        statement = child(walk, statements[index], 0)
        var = _only_child(walk, _only_child(walk, statement))
        if index:
            _expression(walk, _only_child(walk, child(walk, statement, 1)), defined)
            defined |= 1 << _variable(walk, var, _ALL_VARIABLES & ~defined)
        else:
            _variable(walk, var, defined)
