"""Write docs/api.md and docs/commands.md from the docstrings and the command's options."""

import argparse
import inspect
import re
from pathlib import Path

import feedline as fl
from feedline.cli import build_parser

DOCS = Path(__file__).resolve().parents[1] / "docs"
MADE = "<!-- Made by `make reference`; edit the source instead. -->\n"
READY_MADE = ("Batch", "Dataset", "Source", "Order", "Splits", "Windows", "Packed")
"""Classes that users get rather than call."""
MEMBERS = {
    "Source": "schema to_arrow select rename cast fill_null pad map filter",
    "Dataset": "__getitem__ to_arrow rejects take shuffle split",
    "Batch": "rows lengths seeds mask to",
    "Loader": "__len__ epoch set_epoch state_dict load_state_dict stats",
    "Codec": "encode decode sample compact expand",
    "Vocabulary": "encode decode save load",
    "CDGraB": "observe",
}


def entry(name, value, level):
    title = name
    if callable(value) and name.rpartition(".")[2] not in READY_MADE and inspect.getdoc(value):
        try:
            parameters = inspect.signature(value).parameters.values()
        except ValueError:
            parameters = []
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        title += re.sub(r"=Constraints\(.*version=[^)]*\)|=<factory>", "=...", str(inspect.Signature(bare)))
    return f"{'#' * level} `{title}`\n\n{inspect.getdoc(value) or ''}".strip() + "\n"


def api():
    parts = [MADE, "# API reference\n", "The pages in the [README](../README.md) explain these by task.\n"]
    for module in (fl, fl.order, fl.grammar, fl.series, fl.image, fl.text):
        prefix = module.__name__.replace("feedline", "fl")
        parts.append(f"## `{prefix}`\n")
        for name in sorted(module.__all__, key=str.lower):
            if callable(value := getattr(module, name)):
                parts.append(entry(f"{prefix}.{name}", value, 3))
                members = MEMBERS.get(name, "").split()
                parts += [entry(f"{name}.{member}", getattr(value, member), 4) for member in members]
    return "\n".join(parts)


def argument(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value + "..." * (action.nargs == "+")
    words = [*action.option_strings[-1:], *[value] * (action.nargs != 0)]
    meaning = (action.help or "") % vars(action)
    return f"| `{' '.join(words).replace('|', chr(92) + '|')}` | {meaning} |"


def commands():
    parts = [MADE, "# Commands\n", "A mistake gives one line on standard error, and the exit status 1.\n"]
    choices = next(each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction))
    for name, parser in choices.choices.items():
        actions = sorted(parser._actions[1:], key=lambda action: bool(action.option_strings))
        table = "\n".join(["| Argument | Meaning |", "| --- | --- |", *map(argument, actions)])
        parts += [f"## `feedline {name}`\n", parser.description.strip() + "\n", table + "\n"]
    return "\n".join(parts)


PAGES = {"api.md": api, "commands.md": commands}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make())
