"""Resolving the column names and patterns that users pass, and formatting names for messages."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from polspace.data.column_spec import to_string_list
from polspace.errors import InputError

_MAX_TEXT_LENGTH = 60


class UnknownColumnError(InputError):
    """A name or pattern selects no column. `parameter` is the keyword that it was passed in."""

    def __init__(self, parameter: str, name: str, hint: str, detail: str = "") -> None:
        super().__init__(parameter, name, hint, detail)
        self.name, self.hint = name, hint
        self._prefix = format_parameter(parameter, detail)

    def __str__(self) -> str:
        verb = "matches" if "*" in self.name else "is named"
        return f"{self._prefix}: no column {verb} {quote_text(self.name)}. {self.hint}"


def resolve_names(
    selection: object,
    known_names: Collection[str],
    parameter: str,
    components: Mapping[str, Sequence[str]],
    detail: str = "",
) -> dict[str, bool]:
    """Resolve names and `*` patterns to column names.

    Args:
        selection: None, one name or pattern, or several, in a sequence or separated by commas.
        known_names: The names that can be selected.
        parameter: The keyword that `selection` was passed in, for the error message.
        components: For each column of vectors, the columns that it was split into.
        detail: Text that follows `parameter` in the error message.

    Returns:
        The selected names in order. The value is True for an explicit name, and False for a pattern's match.

    Raises:
        UnknownColumnError: A name or pattern selects nothing.
    """
    selected: dict[str, bool] = {}
    for item in to_string_list(selection):
        for pattern in split_names(item, [*known_names, *components] if "," in item else ()):
            if pattern in known_names:
                selected[pattern] = True
            elif pattern in components:
                selected.update(dict.fromkeys(components[pattern], True))
            elif matches := match_pattern(pattern, known_names):
                selected.update({name: selected.get(name, False) for name in matches})
            else:
                raise create_unknown_column_error(pattern, known_names, parameter, detail)
    return selected


def split_names(text: str, known_names: Collection[str]) -> list[str]:
    """Split `text` at commas, except those inside one of `known_names`. The longest known name wins."""
    tokens = text.split(",")
    max_token_count = 1 + max((name.count(",") for name in known_names), default=0)
    names = []
    while tokens:
        token_count = max_token_count
        while token_count > 1 and ",".join(tokens[:token_count]).strip() not in known_names:
            token_count -= 1
        names.append(",".join(tokens[:token_count]).strip())
        del tokens[:token_count]
    return [name for name in names if name]


def match_pattern(pattern: str, known_names: Collection[str]) -> list[str]:
    """Return the names that match `pattern`. Only `*` is special, since column names often have brackets."""
    if pattern in known_names:
        return [pattern]
    if "*" not in pattern:
        return []
    regex = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    return [name for name in known_names if regex.fullmatch(name)]


def find_closest_name(name: str, known_names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name most similar to `name`, ignoring case, or None if its ratio is below `cutoff`."""
    names_by_casefold = {known_name.casefold(): known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.casefold(), names_by_casefold, n=1, cutoff=cutoff)
    return names_by_casefold[matches[0]] if matches else None


def create_unknown_column_error(
    name: str, known_names: Collection[str], parameter: str, detail: str = ""
) -> UnknownColumnError:
    """Create the error for `name`, with a hint that suggests a similar name or lists `known_names`."""
    suggestion = find_closest_name(name, known_names)
    hint = f"Did you mean {suggestion!r}?" if suggestion else f"The columns are {format_names(known_names)}."
    return UnknownColumnError(parameter, name, hint, detail)


def format_parameter(parameter: str, detail: str = "") -> str:
    """Format a reference to the keyword `parameter`, followed by `detail`, such as the name of a group."""
    return f"`{parameter}` {detail}" if detail else f"`{parameter}`"


def format_names(names: Collection[str], max_count: int = 12) -> str:
    """Format the first `max_count` names as a list for a message, followed by the number omitted."""
    text = ", ".join(
        name if name.isprintable() and len(name) <= _MAX_TEXT_LENGTH else quote_text(name)
        for name in [*names][:max_count]
    )
    return f"{text} and {len(names) - max_count} more" if len(names) > max_count else text


def quote_text(text: str) -> str:
    """Quote a user's text for a message: truncated, and escaped so that it takes one line."""
    return repr(truncate_text(text))


def truncate_text(text: str) -> str:
    """Truncate a user's text to a length that fits in a message."""
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."


def quote_identifier(name: str) -> str:
    """Quote `name` as a SQL identifier. It is not in `io.sql`, so that messages need not import DuckDB."""
    return '"' + name.replace('"', '""') + '"'
