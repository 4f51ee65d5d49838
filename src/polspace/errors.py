"""The errors that users see, and the references to parameters in their messages.

Library messages and notes name a parameter as a Python caller writes it, between backticks: `alpha`, or
`lag={'choice': 1}`. The command line rewrites these references as its own flags.
"""

import re
from collections.abc import Callable
from contextvars import ContextVar
from numbers import Integral

PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")
PARAMETER_FORMATTER: ContextVar[Callable[[str], str]] = ContextVar("parameter_formatter", default=str)
"""Rewrites the references to parameters in displayed text. The command line sets it to show its flags."""


class InputError(ValueError):
    """The data or the options cannot give a verdict. The message names the cause and the remedy."""

    @property
    def parameter(self) -> str | None:
        """The name of the first parameter that the message refers to, if any."""
        reference = PARAMETER_REFERENCE.search(str(self))
        return reference["name"] if reference else None


class NoEvidenceError(InputError):
    """The log is well formed but uninformative: it is too short, or its action never varies."""


def format_argument(name: str, value: object) -> str:
    """Format a reference to the parameter `name` with a suggested `value`, which must be a Python literal."""
    return f"`{name}={repr(value).replace('`', r'\x60')}`"


def validate_count(value: object, parameter: str, minimum: int = 1, maximum: int | None = None) -> None:
    """Validate that the argument `value` of the keyword `parameter` is an integer within the bounds.

    Raises:
        InputError: `value` is not an integer from `minimum` to `maximum`, inclusive.
    """
    if not (isinstance(value, Integral) and minimum <= int(value) <= (maximum or int(value))):
        bounds = f"from {minimum} to {maximum:,}" if maximum else f"of {minimum} or more"
        raise InputError(f"`{parameter}` must be a whole number {bounds}, not {value!r}.")
