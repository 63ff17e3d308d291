"""The commands, gathered."""

import argparse
import importlib
import inspect
import sys

import skitter
from skitter.cli.arguments import Command, Parser, run_command
from skitter.cli.process import BAD_USAGE, INTERRUPTED

#: Each command's module and function. Only the one that runs is imported.
COMMANDS = {
    "crawl": ("crawl", "crawl"),
    "fetch": ("fetch", "fetch"),
    "map": ("crawl", "map_site"),
    "status": ("stored", "status"),
    "export": ("stored", "export"),
    "clean": ("stored", "clean"),
    "serve": ("serve", "serve"),
    "mcp": ("serve", "mcp"),
}


def command_named(name: str) -> Command:
    module, function = COMMANDS[name]
    command: Command = getattr(importlib.import_module(f"skitter.cli.{module}"), function)
    return command


def _overview() -> Parser:
    lines = [
        f"  {name:8}{(inspect.getdoc(command_named(name)) or '').splitlines()[0]}"
        for name in COMMANDS
    ]
    parser = Parser(
        "skitter",
        usage="%(prog)s COMMAND [ARGUMENTS]",
        description="\n".join([skitter.__doc__ or "", "", "Commands:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"skitter {skitter.__version__}")
    return parser


def main() -> None:
    if len(sys.argv) < 2:
        _overview().print_help(sys.stderr)
        sys.exit(BAD_USAGE)
    name, *words = sys.argv[1:]
    if name not in COMMANDS:
        _overview().parse_args([name])  # Shows the help, the version or an error, and exits.
    try:
        run_command(name, command_named(name), words)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
