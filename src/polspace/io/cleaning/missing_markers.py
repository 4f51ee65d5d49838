"""The text that marks a missing value, and the cases in which `NA` or `null` is a label instead."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from polspace.data.dataset import IndexArray
from polspace.errors import format_argument
from polspace.io.cleaning.number_parsing import to_number
from polspace.io.limits import MAX_LEVELS

MISSING_MARKERS = frozenset(["", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "nat", "null"])
"""Lowercase markers. `None` is handled by `parse_numbers`, since among words it may be a category."""
EMPTY_LIST = "[]"
"""PsychoPy writes it for a trial without a key press, which is the no-go response in some tasks."""
AMBIGUOUS_MARKERS = frozenset(["na", "n/a", "null", EMPTY_LIST])
"""The markers that can also be labels."""
_INFERABLE_MARKERS = ("na", "null", EMPTY_LIST)
_MIN_RELATIVE_FREQUENCY = 0.5
"""A marker that is rarer than this, relative to the column's average label, is not inferred to be a label."""
_TWO_LETTER_CODE = re.compile(r"[A-Z]{2}")


class MarkerLabels(NamedTuple):
    """The markers that one column uses as labels, and a note if it has an ambiguous one."""

    labels: frozenset[str] = frozenset()
    note: str | None = None


def is_missing_marker(text: str) -> bool:
    """Return whether the cell `text` is a missing value, unless its column uses it as a label."""
    return text.lower() in MISSING_MARKERS or text == EMPTY_LIST


def infer_marker_labels(
    name: str, texts: list[str], text_indices: IndexArray, *, is_action: bool, has_null_type: bool
) -> MarkerLabels:
    """Decide whether `NA`, `null` or `[]` is a label in a column of words.

    The marker is a label if it is about as frequent as the other labels, and one of these holds:

    - it is `[]`;
    - it is `NA` among two-letter codes, as for regions;
    - the column is an action with only one other label;
    - the column is an action in a format that has a null type;
    - it is the action `null`, and nothing else in the column is missing.

    R's `NA` in a CSV file of `left` and `right` is therefore missing.

    Args:
        name: The column's name.
        texts: The column's distinct cells.
        text_indices: (row_count,) each row's index into `texts`.
        is_action: Whether the column holds the action.
        has_null_type: Whether the file's format can store a missing value without text.
    """
    if len(texts) > 2 * MAX_LEVELS or not any(text.lower() in _INFERABLE_MARKERS for text in texts):
        return MarkerLabels()
    row_counts: Counter[str] = Counter()
    for text, row_count in zip(texts, np.bincount(text_indices).tolist(), strict=True):
        row_counts[text] += row_count
    labels = [text for text in row_counts if not is_missing_marker(text)]
    if all(text == "None" or to_number(text.replace(",", ".")) is not None for text in labels):
        return MarkerLabels()
    marker = max(
        (text for text in row_counts if text.lower() in _INFERABLE_MARKERS), key=row_counts.__getitem__
    )
    is_only_marker = len(row_counts) == len(labels) + 1
    labelled_row_count = sum(row_counts[label] for label in labels)
    is_frequent = row_counts[marker] * len(labels) >= _MIN_RELATIVE_FREQUENCY * labelled_row_count
    is_two_letter_code = marker == "NA" and len(labels) > 1 and all(map(_TWO_LETTER_CODE.fullmatch, labels))
    is_action_label = is_action and (
        len(labels) == 1 or has_null_type or (marker == "null" and is_only_marker)
    )
    if is_frequent and (marker == EMPTY_LIST or is_two_letter_code or is_action_label):
        argument = format_argument("missing", {name: marker})
        return MarkerLabels(
            frozenset([marker]),
            f"In {name!r}, {marker!r} is read as a label. If it is missing, pass {argument}.",
        )
    argument = format_argument("missing", {name: ""})
    return MarkerLabels(
        note=f"In {name!r}, {marker!r} is read as missing ({row_counts[marker]} of {len(text_indices)} "
        f"rows). If it is a label, pass {argument} to keep them."
    )
