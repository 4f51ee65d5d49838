"""Importing users' code by name, and reporting its exceptions in one line."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from traceback import extract_tb
from types import ModuleType

from polspace.errors import InputError

MAX_SUGGESTED_ATTRIBUTES = 12
_LIBRARY_PREFIXES = (os.path.dirname(__file__), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def is_library_file(path: str) -> bool:
    """Return whether `path` belongs to polspace, the standard library or an installed package."""
    return path.startswith(_LIBRARY_PREFIXES)


def describe_error(error: Exception) -> str:
    """Format `error` as one line, with the file and line of the innermost frame in the user's code."""
    frames = [
        frame
        for frame in extract_tb(error.__traceback__)
        if not (is_library_file(frame.filename) or frame.filename.startswith("<"))
    ]
    location = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}{location}."


@contextmanager
def wrap_user_errors(subject: str) -> Iterator[None]:
    """Convert exceptions from the user's code to one-line errors.

    Args:
        subject: What is being run, as the start of a sentence: "The agent".

    Raises:
        InputError: For any exception in the block. An InputError propagates unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject} fails: {describe_error(error)}") from error


def import_user_module(module_name: str) -> ModuleType:
    """Import the module `module_name`, which is installed or in the working directory.

    Raises:
        InputError: If the module is not found, or raises an exception on import.
    """
    sys.path.append(working_directory := os.getcwd())
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {module_name!r}: {error}. Run polspace in its directory, or install it."
        ) from error
    except Exception as error:
        raise InputError(f"Cannot import {module_name!r}: {describe_error(error)}") from error
    finally:
        # Remove the last occurrence, as the imported module may have edited `sys.path` too.
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(working_directory))


def import_user_object(reference: str) -> object:
    """Import the object that `reference` names, in the form `module:attribute`.

    Raises:
        InputError: If `reference` is malformed, the import fails, or the module has no such attribute.
    """
    module_name, _, attribute = reference.rpartition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise InputError(
            f"{reference!r} must be module:attribute, such as boat:Boat for boat.py in the working directory."
        )
    module = import_user_module(module_name)
    if not hasattr(module, attribute):
        defined_names = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_")
            and not isinstance(value, ModuleType)
            and (getattr(value, "__module__", module_name) == module_name or not callable(value))
        ]
        suggestions = ", ".join(defined_names[-MAX_SUGGESTED_ATTRIBUTES:]) or "nothing"
        raise InputError(f"The module {module_name!r} has no {attribute!r}. It defines: {suggestions}.")
    return getattr(module, attribute)
