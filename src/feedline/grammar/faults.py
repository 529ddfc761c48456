"""Why a string or a row of steps was refused, in words."""

from feedline.errors import TransformError
from feedline.grammar.machine import Machine
from feedline.kernels import grammar_walk as kinds
from feedline.settings import limits

_SHOWN = 30


def explain_string(machine: Machine, fault: list[int], text: memoryview) -> str | tuple[str, int]:
    """The reason, with the index of the character at fault if there is one."""
    kind, where = fault[:2]
    position = len(str(text[: max(0, where)], "utf-8", "replace"))
    start = max(0, position - _SHOWN)
    string = str(text[: max(0, where) + 4 * _SHOWN + 4], "utf-8", "replace")
    shown = (
        "..." * (start > 0) + string[start : position + _SHOWN] + "..." * (len(string) > position + _SHOWN)
    )
    if kind == kinds.BAD_CHARACTER:
        cause = f"no terminal of the grammar matches at {string[position]!r}"
    else:
        cause = explain(machine, fault)
    if where < 0:
        return f"{shown!r}: {cause}"
    return f"position {position} of {shown!r}: {cause}", position


def explain(machine: Machine, fault: list[int]) -> str:
    kind, _, group, wanted, allowed, steps = fault
    match kind:
        case kinds.BAD_TOKEN:
            found = repr(machine.numbering.terminals[wanted]) if wanted else "end of the string"
            return f"syntax error: unexpected {found}"
        case kinds.AMBIGUOUS:
            return "ambiguous: the grammar gives this part more than one tree"
        case kinds.TOO_HARD:
            return f"parsing it takes more than fl.limits.parser_work = {limits.parser_work:,} partial trees"
        case kinds.TOO_BIG:
            return (
                f"too long or too deeply nested: with max_steps = {machine.max_steps}, "
                f"a string may have {machine.max_nodes:,} nodes and {kinds.CAPACITY:,} tokens"
            )
        case kinds.TOO_LONG:
            needed = steps if steps > machine.max_steps else "more"
            return f"too long: it needs {needed} steps, and max_steps is {machine.max_steps}"
        case kinds.NOT_ALLOWED:
            return _not_allowed(machine, group, wanted, allowed)
        case kinds.REFUSED:
            return machine.constraints.reasons.get(wanted, "it breaks a constraint")
        case kinds.TOO_FEW:
            return "the steps end before the string is complete"
        case kinds.TOO_MANY:
            return "the steps go on after the string is complete"
    raise TransformError(
        f"the constraints {machine.constraints.walk.__name__} raised an error or misused the walk: they must "
        "visit every node exactly once, and ask for its children only after that"
    )


def _not_allowed(machine: Machine, group: int, wanted: int, allowed: int) -> str:
    numbering = machine.numbering
    labels = [numbering.labels[numbering.rule_column[rule]] for rule in numbering.rules_of(group)]
    choices = [
        label.partition(" -> ")[2] or label for n, label in enumerate(labels) if allowed >> min(n, 63) & 1
    ]
    listed = " | ".join(choices[:12] + ["..."] * (len(choices) > 12)) or "nothing"
    taken = labels[wanted] if 0 <= wanted < len(labels) else "that decision"
    reason = machine.constraints.reasons.get([*numbering.heads, "extra"][group])
    return f"{reason + ': ' if reason else ''}{taken} is not allowed here (allowed: {listed})"
