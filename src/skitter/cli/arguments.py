"""Reading a command's arguments as the annotations of its function describe them."""

import argparse
import dataclasses
import inspect
import os
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from skitter.cli.process import BAD_USAGE, checking_usage, fail

Command = Callable[..., None]
#: Put before a word that argparse must not interpret. No real argument can hold it.
_LITERAL = "\0"


class Option(NamedTuple):
    """Goes in a parameter's `Annotated`. The flag is named after the parameter."""

    help: str
    metavar: str = "N"
    section: str = "Options"
    short: str | None = None
    least: int | None = None
    most: int | None = None
    #: The environment variable that gives its default.
    variable: str | None = None
    is_positional: bool = False


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").replace(_LITERAL, "").replace("'\\x00", "'")
        fail(f"{message} (see {self.prog} --help)", BAD_USAGE)


def parameters(command: Command) -> Iterator[inspect.Parameter]:
    """A dataclass stands for a group of options."""
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            yield from parameters(group)  # type: ignore[arg-type]
        else:
            yield parameter


def parser_for(name: str, command: Command) -> Parser:
    parser = Parser(
        f"skitter {name}", description=inspect.getdoc(command), allow_abbrev=False, add_help=False
    )
    sections: dict[str, Any] = {}
    positional = ""
    for parameter in parameters(command):
        kind, option = typing.get_args(parameter.annotation)
        names, settings = _declaration(parameter.name, kind, parameter.default, option)
        if option.section not in sections:
            sections[option.section] = parser.add_argument_group(option.section)
        sections[option.section].add_argument(*names, **settings)
        if option.is_positional:
            positional = f" [{option.metavar}{'...' if settings['nargs'] == '*' else ''}]"
    sections["Options"].add_argument("-h", "--help", action="help", help="Show this and exit.")
    parser.usage = f"%(prog)s{positional} [OPTIONS]"
    return parser


def _declaration(
    name: str, kind: Any, default: Any, option: Option
) -> tuple[list[str], dict[str, Any]]:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind = typing.get_args(kind)[0]
    is_list = typing.get_origin(kind) is list
    notes = [f"${option.variable}"] * bool(option.variable) + [str(default)] * bool(default)
    settings: dict[str, Any] = {
        "help": option.help + (f" Default: {', else '.join(notes)}." if notes else ""),
        "default": (option.variable and os.environ.get(option.variable)) or default,
    }
    if kind is bool:
        settings["action"] = "store_true"
    elif typing.get_origin(kind) is Literal:
        settings["choices"] = typing.get_args(kind)
    else:
        settings |= {"type": _reader(str if is_list else kind, option), "metavar": option.metavar}
    if option.is_positional:
        return [name], settings | {"nargs": "*" if is_list else "?"}
    if is_list:
        settings["action"] = "append"
    return [*filter(None, [option.short]), f"--{name.replace('_', '-')}"], settings


def _reader(kind: Callable[[str], Any], option: Option) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        text = text.removeprefix(_LITERAL)
        try:
            value = kind(text)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}") from None
        if option.least is not None and value < option.least:
            raise argparse.ArgumentTypeError(f"must be at least {option.least}, not {value}")
        if option.most is not None and value > option.most:
            raise argparse.ArgumentTypeError(f"must be at most {option.most}, not {value}")
        return value

    return read


def run_command(name: str, command: Command, words: Sequence[str]) -> None:
    parser = parser_for(name, command)
    given = vars(parser.parse_intermixed_args(list(_unambiguous(parser, words))))
    with checking_usage():
        arguments = _arguments_of(command, given)
    command(**arguments)


def _unambiguous(parser: Parser, words: Sequence[str]) -> Iterator[str]:
    """Or argparse would take a value that begins with "-", such as a glob, for a flag.

    Its older versions also lose a value of "--", and obey the flags that follow a "--".
    """
    remaining = iter(words)
    for word in remaining:
        flag, equals, attached = word.partition("=")
        action = parser._option_string_actions.get(flag)
        if word == "--":
            yield from (_LITERAL + rest for rest in remaining)
        elif action and action.nargs is None:
            value = attached if equals else next(remaining, None)
            literal = _LITERAL * (value == "--")
            yield word if value is None else f"{action.option_strings[-1]}={literal}{value}"
        else:
            yield word


def _arguments_of(command: Callable[..., object], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: given[name]
        if name in given
        else each.annotation(**_arguments_of(each.annotation, given))
        for name, each in inspect.signature(command).parameters.items()
    }
