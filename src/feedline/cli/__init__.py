"""The `feedline` command.

Each public module here is a command. Its docstring's first line is its help, and it defines
`configure(parser)` and `run(args)`. It imports the library only inside `run`, so that `--help` is quick.
"""

import argparse
import atexit
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from feedline import __version__
from feedline.cli._terminal import printable
from feedline.errors import FeedlineError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("feedline", description="Raw machine-learning data to training batches.")
    parser.add_argument("--version", action="version", version=f"feedline {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = import_module(f"{__name__}.{found.name}")
            description = module.__doc__ or ""
            command = commands.add_parser(
                found.name, help=description.partition("\n")[0], description=description
            )
            command.set_defaults(run=module.run)
            module.configure(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if argv is None:  # The process is the command's own.
        atexit.register(gc.freeze)  # Its last search for garbage takes a sixth of a short command.
        if isinstance(sys.stdout, io.TextIOWrapper):  # Data may have letters that the terminal lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `feedline show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (FeedlineError, OSError) as error:
        print("feedline:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("feedline: interrupted; run the same command to continue", file=sys.stderr)
        return 130
    return status or 0
