"""Opening a text file, gzipped or not, in the encoding that the caller names."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from polspace.errors import InputError


def is_gzipped(path: Path) -> bool:
    """Return whether the name of `path` ends in .gz."""
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> BinaryIO:
    """Open the decompressed content of `path`."""
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open `path` with its line ends untranslated. The default `encoding` is UTF-8.

    Raises:
        InputError: The text does not decode.
    """
    try:
        with open_bytes(path) as file, TextIOWrapper(file, encoding or "utf-8-sig", newline="") as text:
            yield text
    except UnicodeError as error:
        raise create_decoding_error(path, encoding) from error


def create_decoding_error(path: Path, encoding: str | None) -> InputError:
    """Create the error for a file that is not text in `encoding`."""
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text. Pass its encoding, as in `encoding='utf-16'` or "
        "`encoding='cp1252'`, or save it as UTF-8."
    )


class Utf8Reader:
    """A binary file interface that encodes a text stream as UTF-8. `size` counts characters."""

    def __init__(self, text: TextIO) -> None:
        self._text = text

    def read(self, size: int = -1, /) -> bytes:
        return self._text.read(size).encode()

    def readline(self, size: int = -1, /) -> bytes:
        return self._text.readline(size).encode()
