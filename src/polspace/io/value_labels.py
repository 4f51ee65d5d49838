"""Value labels: the names that Stata, SPSS, R's haven and HDF5 enumerations attach to a column's codes."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from polspace.errors import InputError, format_argument
from polspace.io.cleaning.cells import factorize_texts, to_text
from polspace.io.cleaning.missing_markers import MISSING_MARKERS
from polspace.io.cleaning.number_parsing import PLAIN_NUMBER
from polspace.io.columns import Array, Column, format_number_label
from polspace.io.names import quote_text
from polspace.io.readers.source import Source, to_object_array

_MAX_RATING_LEVELS = 11
"""A partly labelled column with more levels than a 0-10 scale is a quantity with special codes."""
_MAX_ENDPOINT_GAP = 0.25
"""A labelled code further than this fraction of their range from the unlabelled values is a special code."""
_MISSING_CODE = re.compile(r"9+[6-9]")


class LabelledCells(NamedTuple):
    """A column after `apply_value_labels`."""

    cells: Array
    codes: Array | None = None
    """The numeric code of each cell, if the cells are labels."""
    is_categorical: bool = False
    note: str | None = None

    def attach_codes(self, column: Column) -> Column:
        """Add the code of each category to `column`, which was parsed from `cells`."""
        if self.codes is None or column.categories is None or column.values.shape != self.codes.shape:
            return column
        is_present = ~column.get_missing_mask()
        label_codes = np.full(len(column.categories), np.nan)
        label_codes[column.values[is_present].astype(np.intp)] = self.codes[is_present]
        return replace(column, label_codes=label_codes)


def merge_value_labels(name: str, sources: Sequence[Source]) -> dict[str, str]:
    """Return the labels that any source has for column `name`, keyed by the text of their codes.

    Raises:
        InputError: Two sources give one code different labels, or one label different codes.
    """
    source_names: dict[tuple[tuple[str, str], ...], str] = {}
    for source in sources:
        labels: Mapping[Any, str] = source.value_labels.get(name, {})
        pairs = tuple((to_text(code), label.strip()) for code, label in labels.items() if label.strip())
        source_names.setdefault(pairs, source.name)
    for first, second in combinations(source_names, 2):
        first_labels, second_labels = (
            {code: label.casefold() for code, label in pairs} for pairs in (first, second)
        )
        shared_labels = {label for _, label in first_labels.items() & second_labels.items()}
        recoded_labels = set(second_labels.values()) - shared_labels
        for code, label in first:
            if second_labels.get(code, first_labels[code]) != first_labels[code] or (
                first_labels[code] in recoded_labels
            ):
                raise InputError(
                    f"The value labels of {name!r} conflict: {source_names[first]} labels code {code} "
                    f"{quote_text(label)}, unlike {source_names[second]}. Save the files with the same codes "
                    f"and labels, or pass {format_argument('ignore', name)}."
                )
    return {code: label for pairs in reversed(source_names) for code, label in pairs}


def apply_value_labels(
    name: str, cells: Array, labels: Mapping[str, str], missing_codes: Collection[str]
) -> LabelledCells:
    """Replace each code that has a label by that label, unless the column is a scale with labelled endpoints.

    Args:
        name: The column's name, for the note.
        cells: The codes. Cells from a file of another format may already be labels.
        labels: The result of `merge_value_labels`.
        missing_codes: The user's missing-value codes or labels. Such a cell keeps that spelling.
    """
    if cells.dtype.kind in "fiub":
        values, indices = np.unique(cells.ravel(), return_inverse=True)
        texts = list(map(to_text, values))
    else:
        texts, indices = factorize_texts(cells.ravel())
        code_by_label = {label: code for code, label in labels.items()}
        texts = [_normalize_code(text, labels, code_by_label) for text in texts]
    levels = {text for text in texts if text in labels or text.lower() not in MISSING_MARKERS}
    missing_texts = {code: label for code, label in labels.items() if label in missing_codes}
    missing_texts |= {code: code for code in missing_codes}
    levels -= missing_texts.keys()
    labels = {code: label for code, label in labels.items() if code not in missing_texts}
    used_labels = {code: label for code, label in labels.items() if code in levels}

    note = None
    is_numeric = all(map(PLAIN_NUMBER.fullmatch, levels))
    if is_numeric and used_labels and (endpoints := _find_scale_endpoints(levels, labels)):
        low, high = endpoints
        used_labels = {}
        note = (
            f"{name!r} is read as a numeric scale from {low} ({quote_text(labels[low])}) to {high} "
            f"({quote_text(labels[high])}), since only some of its values have labels. If they are "
            f"categories, pass {format_argument('categorical', name)}."
        )
    if not used_labels and all(missing_texts.get(text, text) == text for text in texts):
        return LabelledCells(cells, note=note)

    text_by_code = {code: used_labels.get(code, code) for code in levels}
    if len(set(text_by_code.values())) < len(text_by_code):  # two codes must not merge
        text_by_code |= {code: f"{label} ({code})" for code, label in used_labels.items()}
    text_by_code |= missing_texts
    codes = None
    if is_numeric:
        codes = np.array([float(text) if text in levels else math.nan for text in texts])[indices]
    return LabelledCells(
        to_object_array([text_by_code.get(text) for text in texts])[indices].reshape(cells.shape),
        codes,
        bool(used_labels) and (len(used_labels) == len(levels) or len(levels) <= _MAX_RATING_LEVELS),
        note,
    )


def _normalize_code(text: str, labels: Mapping[str, str], code_by_label: Mapping[str, str]) -> str:
    """Return the key of `labels` for a cell such as `1.0` or `yes`, or `text` if there is none."""
    if text in labels:
        return text
    if PLAIN_NUMBER.fullmatch(text) and (code := format_number_label(float(text))) in labels:
        return code
    return code_by_label.get(text, text)


def _find_scale_endpoints(levels: Collection[str], labels: Collection[str]) -> tuple[str, str] | None:
    """Return the labelled codes that enclose the unlabelled `levels`, unless a code may mean "refused"."""
    unlabelled = [float(level) for level in levels if level not in labels]
    if not unlabelled:
        return None
    minimum, maximum = min(unlabelled), max(unlabelled)
    codes = list(filter(PLAIN_NUMBER.fullmatch, labels))
    low = max((code for code in codes if float(code) < minimum), key=float, default=None)
    high = min((code for code in codes if float(code) > maximum), key=float, default=None)
    if low is None or high is None:
        return None
    max_gap = max(1, _MAX_ENDPOINT_GAP * (maximum - minimum))
    has_special_code = (
        any(not float(low) <= float(level) <= float(high) for level in levels)
        or (low in levels and minimum - float(low) > max_gap)
        or (high in levels and (float(high) - maximum > max_gap or _MISSING_CODE.fullmatch(high)))
        or (low in levels and float(low) < 0 <= minimum and float(low) != -float(high))
    )
    return None if has_special_code else (low, high)
