"""The options that a reader receives, and the matching of their column names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.errors import InputError
from polspace.io import names


@dataclass(frozen=True)
class ReadOptions:
    """The second argument of every reader.

    Attributes:
        expected_names: The column names that the caller mentions. They distinguish a header from a title,
            and select a sheet or an object in a file that holds several.
        column_spec: All the options that describe the table.

    Raises:
        InputError: `encoding` is not the name of a text encoding.
    """

    expected_names: Collection[str] = ()
    column_spec: ColumnSpec = field(default_factory=ColumnSpec)

    def __post_init__(self) -> None:
        if self.encoding is None:
            return
        try:
            "a".encode(self.encoding)  # unlike `codecs.lookup`, this rejects binary codecs such as hex
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"`encoding` must name a text encoding, such as 'utf-16' or 'cp1252', not {self.encoding!r}."
            ) from error

    @property
    def encoding(self) -> str | None:
        """The character encoding that the caller named, or None for the format's default."""
        return self.column_spec.encoding


def match_names(selection: object, known_names: Collection[str]) -> list[str]:
    """Return the `known_names` that an option's names or patterns select, ignoring case if none is exact."""
    matches = []
    for name in (name for item in to_string_list(selection) for name in names.split_names(item, known_names)):
        matches += names.match_pattern(name, known_names) or [
            known for known in known_names if known.casefold() == name.casefold()
        ]
    return list(dict.fromkeys(matches))


def is_in_expression(name: str, column_spec: ColumnSpec) -> bool:
    """Return whether `where` or `derive` refers to the column `name`, or to a component such as `name_0`."""
    pattern = rf"(?<!\w){re.escape(name)}(_\d+)?(?!\w)"
    return any(re.search(pattern, expression, re.IGNORECASE) for expression in column_spec.list_expressions())
