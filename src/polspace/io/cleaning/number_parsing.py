"""Parsing plain and formatted numbers: 0,5 and 1,234.5, (3.2) and 3.2-, $4, 12% and 7.5 kg."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

MAX_INTEGER_LABEL_COUNT = 20
"""A column with up to this many distinct integers may hold labels."""

PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?|inf(inity)?)", re.IGNORECASE | re.ASCII)
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}

_CURRENCY = r"[$€£¥₹₩]|USD|EUR|GBP|CHF"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+])?(?P<currency>{_CURRENCY})? ?(?P<inner_minus>-)?"
    r"(?P<digits>[.,]?[0-9]+(?:[.,][0-9]+|[ '’][0-9]{3})*)(?P<exponent>[eE][-+]?[0-9]{1,4})?"
    r"(?P<trailing_minus>-)?(?P<space> ?)"
    rf"(?P<unit>%|{_CURRENCY}|°[CF]?|[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,5}}2?)?)?(?(bracket)\))"
)
_DIGITS_BY_MARK = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group_separator} '’])\d{{3}}(\2\d{{3}})*)([{mark}]\d+)?")
    for mark, group_separator in [(".", ","), (",", ".")]
}
"""For each decimal mark, the valid digit strings, with or without groups of three digits."""


class _FormattedNumber(NamedTuple):
    """A cell that matches `_FORMATTED_NUMBER`."""

    values_by_mark: dict[str, float]
    """The cell's value under each decimal mark with which it is valid."""
    unit: str
    """The currency and unit, concatenated."""
    digits: str
    """The digits, with their separators."""
    is_bracketed: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of 1,234 does."""
        return len(set(self.values_by_mark.values())) > 1


def to_number(text: str) -> float | None:
    """Parse a plain number or a boolean, or return None. Unlike `float`, this rejects the label 1_2."""
    text = text if text.isascii() else _to_ascii(text)
    return float(text) if PLAIN_NUMBER.fullmatch(text) else BOOLEAN_VALUES.get(text.lower())


def detect_decimal_marks(texts: Iterable[str]) -> frozenset[str]:
    """Return the marks that some cell can only be using as a decimal mark: 0,5 shows one, 1,234 does not."""
    marks: set[str] = set()
    for text in texts:
        if "," in text or ("." in text and "." not in marks):
            cell = _parse_formatted_number(text.strip())
            if cell and len(cell.values_by_mark) == 1:
                marks.update(cell.values_by_mark)
    return frozenset(marks)


def is_formatted_number(text: str) -> bool:
    """Return True for 1,234 and 7.5 kg even if their column cannot be parsed, and False for the label 2b."""
    match = _FORMATTED_NUMBER.fullmatch(text if text.isascii() else _to_ascii(text))
    if match is None or not _compute_values_by_mark(match):
        return False
    is_label = (match["unit"] or "").isalpha() and not match["space"] and match["digits"].isdigit()
    return not is_label


def parse_numbers(
    texts: list[str], file_marks: Collection[str], allow_formatting: bool
) -> tuple[list[float | None], int | None]:
    """Parse a column's distinct cells as numbers.

    Args:
        texts: The distinct cells.
        file_marks: The decimal marks that the column's file uses.
        allow_formatting: Whether to accept digit grouping, brackets, currencies and units. A decimal comma
            is always accepted.

    Returns:
        Each cell's number, with NaN for a missing value and None for a cell that is not parsed; and the index
        of a formatted cell to quote in a note, preferably an ambiguous one, or None if there is none.
    """
    numbers = [math.nan if text in ("", "None") else to_number(text) for text in texts]
    if None not in numbers and "," not in file_marks:
        return numbers, None
    cells = {}
    for index, text in enumerate(texts):
        if cell := _parse_formatted_number(text):
            cells[index] = cell
        elif (
            numbers[index] is None
            and len(texts) > MAX_INTEGER_LABEL_COUNT
            and index > 2 * len(cells) + MAX_INTEGER_LABEL_COUNT
        ):
            return numbers, None  # most cells so far are words
    decimal_mark = _infer_decimal_mark(cells.values(), file_marks)
    accepts_formatting = allow_formatting and _has_consistent_format(cells.values())
    example_index = None
    for index, cell in cells.items():
        if cell.is_ambiguous:
            value = cell.values_by_mark.get(decimal_mark)
        else:
            value = next(iter(cell.values_by_mark.values()))
        is_formatted = value != to_number(texts[index].replace(",", "."))
        if is_formatted and not accepts_formatting:
            value = None
        elif is_formatted and value is not None and (example_index is None or cell.is_ambiguous):
            example_index = index
        numbers[index] = value
    return numbers, example_index


def _to_ascii(text: str) -> str:
    """Convert full-width digits, no-break spaces and dashes. Superscripts stay, since 10² is not 102."""
    text = re.sub(r"[\s！-～]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def _parse_formatted_number(text: str) -> _FormattedNumber | None:
    match = _FORMATTED_NUMBER.fullmatch(text if text.isascii() else _to_ascii(text))
    if match is None or not (values_by_mark := _compute_values_by_mark(match)):
        return None
    unit = (match["currency"] or "") + (match["unit"] or "")
    return _FormattedNumber(values_by_mark, unit, match["digits"], bool(match["bracket"]))


def _compute_values_by_mark(match: re.Match[str]) -> dict[str, float]:
    """Return the value under each decimal mark with which the match is valid. Two signs are invalid."""
    signs = [sign for sign in match.group("bracket", "sign", "inner_minus", "trailing_minus") if sign]
    if len(signs) > 1:
        return {}
    exponent = int(match["exponent"][1:]) if match["exponent"] else 0
    if match["unit"] == "%":
        exponent -= 2  # a spreadsheet stores 12% as 0.12
    sign = "" if signs in ([], ["+"]) else "-"
    values_by_mark = {}
    for mark, pattern in _DIGITS_BY_MARK.items():
        if pattern.fullmatch(match["digits"]):
            mantissa = re.sub(f"[^0-9{mark}]", "", match["digits"]).replace(",", ".")
            values_by_mark[mark] = float(f"{sign}{mantissa}e{exponent}")
    return values_by_mark


def _infer_decimal_mark(cells: Collection[_FormattedNumber], file_marks: Collection[str]) -> str:
    """Return the decimal mark for ambiguous cells such as 1,234 and 1.234, or "" if it is undetermined.

    The evidence is the column's other cells or else the file's. Without either, a point is a decimal mark.
    """
    separators = {mark for cell in cells if cell.is_ambiguous for mark in ".," if mark in cell.digits}
    single_mark_cells = [cell for cell in cells if len(cell.values_by_mark) == 1]
    column_marks = {mark for cell in single_mark_cells for mark in cell.values_by_mark}
    candidate_marks = column_marks or set(file_marks) or separators & {"."}
    if len(separators) != 1 or len(candidate_marks) != 1:
        return ""
    [mark], [separator] = candidate_marks, separators
    if mark == separator or any(separator in cell.digits for cell in single_mark_cells):
        return mark
    # Among fractions, or beside 2500 with no separator, 1,234 may be a typo for 1.234.
    has_ungrouped_integer = any(cell.digits.isdigit() and len(cell.digits) > 3 for cell in cells)
    return "" if column_marks or has_ungrouped_integer else mark


def _has_consistent_format(cells: Collection[_FormattedNumber]) -> bool:
    """Return whether the cells are quantities in one unit, rather than labels or pairs."""
    units = {cell.unit for cell in cells if any(cell.values_by_mark.values())}  # zero needs no unit
    if len(units) > 1:
        return False
    if any(unit.isalpha() for unit in units) and all(cell.digits.isdigit() for cell in cells):
        # 1a and 2a, or 10 mg and 20 mg, serve as labels.
        has_leading_zero = any(re.match(r"0\d", cell.digits) for cell in cells)
        if len(cells) <= MAX_INTEGER_LABEL_COUNT or has_leading_zero:
            return False
    # If nearly every cell is like (3,5), the cells are pairs.
    may_be_pairs = any(cell.is_bracketed and "," in cell.digits and not cell.unit for cell in cells)
    return not may_be_pairs or sum(not cell.is_bracketed for cell in cells) > 2
