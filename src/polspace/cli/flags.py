"""Rewriting the library's references to Python parameters as command-line flags."""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping

import click

from polspace.errors import PARAMETER_REFERENCE

_NAMED_DEFINITIONS = ("derive", "group", "make_with", "per_action")
"""Parameters whose flag takes NAME=VALUE. Any other mapping is typed as KEY:VALUE."""


def format_flags(text: str, command: click.Command) -> str:
    """Replace each reference to a parameter of `command`, or of its subcommands, by the equivalent flag.

    For example, `lag={'choice': 1}` becomes --lag choice:1. Other text between backticks is unchanged.
    """
    options = {option.name: option for option in _iter_options(command)}

    def format_reference(reference: re.Match[str]) -> str:
        if (option := options.get(reference["name"])) is None:
            return reference[0]
        if reference["value"] is None:
            return option.opts[0]
        try:
            return _format_option(option, ast.literal_eval(reference["value"]))
        except ValueError, SyntaxError:
            return f"{option.opts[0]} {reference['value']}"

    return PARAMETER_REFERENCE.sub(format_reference, text)


def _iter_options(command: click.Command) -> Iterator[click.Option]:
    yield from (parameter for parameter in command.params if isinstance(parameter, click.Option))
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            yield from _iter_options(subcommand)


def _format_option(option: click.Option, value: object) -> str:
    if option.is_flag:
        return option.opts[0] if value or not option.secondary_opts else option.secondary_opts[0]
    if isinstance(value, Mapping) and option.name in _NAMED_DEFINITIONS:
        arguments = [f"{name}={_format_value(definition)}" for name, definition in value.items()]
    else:
        arguments = [_format_value(value)]
    return " ".join(f"{option.opts[0]} {shlex.quote(argument)}" for argument in arguments)


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(
            f"{key}:{item}"
            for key, items in value.items()
            for item in (items if isinstance(items, list | tuple) else [items])
        )
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
