"""Parsing dates and times in common formats, to sort rows chronologically."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from polspace.data.dataset import IndexArray
from polspace.errors import InputError
from polspace.io.names import quote_text

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)
}
"""Keyed by the full name, and by its first three and four letters."""
_TIME = re.compile(r"(\d\d?)[:h](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/._ ]+"
    r"(\d\d?|[a-z]+)(?:st|nd|rd|th)?[-/._, ]+(\d{1,4})(?:[t_, ]+(.+))?"
)
_FORMAT_ADVICE = "Use numbers, or times written as 2024-01-31 09:30:00."


def rank_datetimes(name: str, texts: Sequence[str]) -> IndexArray:
    """Rank numbers, times or dates chronologically.

    Day, month and year may be in any order, if all orders that parse every date give the same ranks.

    Args:
        name: The name of the `order` column, for messages.
        texts: The column's distinct cells.

    Returns:
        (len(texts),) dense ranks from 0. Equal times have equal ranks.

    Raises:
        InputError: A cell cannot be parsed, the day is ambiguous, or only some cells have a time zone.
    """
    # The parser that accepts the most cells probably fails on the one that is invalid.
    invalid_index = 0

    def try_rank(parse_text: Callable[[str], Any]) -> IndexArray | None:
        nonlocal invalid_index
        values = []
        try:
            for text in texts:
                values.append(parse_text(text))
            return np.unique(np.array(values, dtype=object), return_inverse=True)[1]
        except ValueError, ArithmeticError:
            invalid_index = max(invalid_index, len(values))
            return None
        except TypeError as error:
            raise InputError(f"`order`: only some times in {name!r} have a time zone.") from error

    for parse_text in (Decimal, datetime.fromisoformat, time.fromisoformat, _parse_time):
        if (ranking := try_rank(parse_text)) is not None:
            return ranking
    attempts = [try_rank(partial(_parse_datetime, field_order)) for field_order in ("dmy", "mdy", "ymd")]
    rankings = [ranking for ranking in attempts if ranking is not None]
    if not rankings:
        raise InputError(
            f"`order`: {name!r} holds {quote_text(texts[invalid_index])}, which cannot be placed in time. "
            f"{_FORMAT_ADVICE}"
        )
    for ranking in rankings[1:]:
        is_ambiguous = ranking != rankings[0]
        if is_ambiguous.any():
            raise InputError(
                f"`order`: {name!r} holds {quote_text(texts[int(is_ambiguous.argmax())])}, which cannot be "
                f"placed in time, since no date shows which part is the day. {_FORMAT_ADVICE}"
            )
    return rankings[0]


def _parse_time(text: str) -> time:
    if not (match := _TIME.fullmatch(" ".join(text.lower().split()))):
        raise ValueError(text)
    hour_text, minute_text, second_text, fraction_text, meridiem = match.groups("")
    hour = int(hour_text)
    if meridiem:
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    return time(hour, int(minute_text), int(second_text or 0), int(fraction_text[:6].ljust(6, "0")))


def _parse_datetime(field_order: str, text: str) -> datetime:
    """Parse a date and optional time. `field_order`, such as "dmy", applies unless a full year is first."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not (match := _DATE.fullmatch(" ".join(text.lower().split()))):
        raise ValueError(text)
    if len(match[1]) == 4 and match[1].isdigit():
        field_order = "ymd"
    elif field_order == "ymd" and (match[2].isalpha() or "." in text[:3]):
        field_order = "dmy"  # the first field of 03-Jan-24 or 03.01.24 is never the year
    fields = dict(zip(field_order, match.groups(), strict=False))
    if len(fields["y"]) not in (2, 4):
        raise ValueError(text)
    year = int(fields["y"]) if len(fields["y"]) == 4 else datetime.strptime(fields["y"], "%y").year
    midnight = datetime(year, _MONTH_NUMBERS.get(fields["m"]) or int(fields["m"]), int(fields["d"]))
    return datetime.combine(midnight, _parse_time(match[4])) if match[4] else midnight
