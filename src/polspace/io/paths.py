"""Expand the paths and glob patterns that the user passes."""

import glob
import os
import re
from pathlib import Path

from polspace.errors import InputError


def expand_pattern(path: str | os.PathLike[str]) -> list[Path]:
    """Expand `~`, and `*`, `**` and `?` unless a file has that literal name. Windows shells expand none.

    Brackets are always literal, as in `run[1].csv`.

    Returns:
        The matches in sorted order, or the path itself if it is no pattern.

    Raises:
        InputError: A pattern matches nothing.
    """
    path = Path(path).expanduser()
    if not re.search(r"[*?]", str(path)) or os.path.lexists(path):
        return [path]
    matches = glob.glob(str(path).replace("[", "[[]"), recursive=True)
    if not matches:
        raise InputError(f"No file matches {path}.")
    return [Path(match) for match in sorted(matches)]


def is_lock_file(path: Path) -> bool:
    """Return whether `path` is the file that Excel keeps beside an open workbook."""
    return path.name.startswith("~$")
