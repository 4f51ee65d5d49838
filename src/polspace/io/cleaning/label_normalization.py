"""Detecting and correcting variant spellings of one label, such as `left`, `Left` and `left.`."""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from polspace.data.dataset import IndexArray
from polspace.io.limits import MAX_LEVELS
from polspace.io.names import quote_text

_MAX_TYPO_RATIO = 0.05
"""Variants are typos up to this frequency, relative to the most frequent spelling.

More frequent variants may be distinct labels, as `AAb` and `Aab` are.
"""


def correct_typos(name: str, texts: list[str], text_indices: IndexArray) -> tuple[list[str], str | None]:
    """Replace rare variants of a label by its most frequent spelling.

    Args:
        name: The column's name.
        texts: The column's distinct cells.
        text_indices: (row_count,) each row's index into `texts`.

    Returns:
        The corrected texts, and a note if any was replaced.
    """
    if len(texts) > 2 * MAX_LEVELS or len(set(map(_normalize_label, texts))) == len(set(texts)):
        return texts, None
    counts_by_label: dict[str, dict[str, int]] = {}
    for text, row_count in zip(texts, np.bincount(text_indices).tolist(), strict=True):
        spelling_counts = counts_by_label.setdefault(_normalize_label(text), {})
        spelling_counts[text] = spelling_counts.get(text, 0) + row_count
    corrections: dict[str, str] = {}
    corrected_row_count = 0
    for normalized_label, spelling_counts in counts_by_label.items():
        main_spelling = max(spelling_counts, key=spelling_counts.__getitem__)
        typo_count = sum(spelling_counts.values()) - spelling_counts[main_spelling]
        if normalized_label and typo_count <= _MAX_TYPO_RATIO * spelling_counts[main_spelling]:
            corrections |= {text: main_spelling for text in spelling_counts if text != main_spelling}
            corrected_row_count += typo_count
    if not corrections:
        return texts, None
    typo, correction = next(iter(corrections.items()))
    noun = "cells" if corrected_row_count > 1 else "cell"
    note = (
        f"In {name!r}, {corrected_row_count} {noun} took the usual spelling: {quote_text(typo)} is read as "
        f"{quote_text(correction)}. If they are different labels, rename one."
    )
    return [corrections.get(text, text) for text in texts], note


def describe_spelling_variants(name: str, labels: Sequence[str]) -> list[str]:
    """Return a note on the first two `labels` of column `name` that may be variants of one, or no note."""
    first_spellings: dict[str, str] = {}
    for label in labels:
        first_spelling = first_spellings.setdefault(_normalize_label(label), label)
        if first_spelling != label:
            return [f"{name!r} has both {first_spelling!r} and {label!r}, which count as different labels."]
    return []


def _normalize_label(label: str) -> str:
    return " ".join(normalize("NFKC", label).casefold().rstrip(".").split())
