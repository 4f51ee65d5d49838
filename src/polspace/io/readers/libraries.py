"""Optional libraries that decode file formats, and their errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from polspace.errors import InputError

_MAX_REASON_LENGTH = 150


def import_extra(module: str, extra: str, path: Path) -> Any:
    """Import a module that is needed to read `path`.

    Raises:
        InputError: It is not installed. The message has the command that installs `extra`.
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(
            f'Reading {path} needs {package}. Run pip install {package}, or pip install ".[{extra}]" in '
            "polspace's checkout."
        ) from error


@contextmanager
def wrap_library_errors(path: Path) -> Iterator[None]:
    """Turn a decoder's failure into an `InputError`. Damaged files make decoders raise arbitrary types."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError, MemoryError, UnicodeError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(". ")
        if not reason or not reason.isprintable():
            reason = type(error).__name__
        raise InputError(
            f"Cannot read {path}: it is damaged, or is not a {path.suffix} file "
            f"({reason[:_MAX_REASON_LENGTH]}). Download or save it again."
        ) from error
