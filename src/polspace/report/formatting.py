"""Paragraphs and tables that are independent of the output format, and helpers for lists and counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Document = dict[str, Any]
"""A result's `to_dict()`, or one of its nested objects."""

_NUMERIC_CELL = re.compile(r"([-<\d., ]|to)*")


@dataclass(frozen=True)
class Table:
    """A table of formatted cells. The first column holds the row labels."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @cached_property
    def is_right_aligned(self) -> list[bool]:
        """For each column, whether it holds only numbers or intervals. False for the row labels."""
        return [
            column_index > 0 and all(_NUMERIC_CELL.fullmatch(row[column_index]) for row in self.rows)
            for column_index in range(len(self.header))
        ]


Block = list[str] | Table
"""A paragraph, as a list of its lines, or a table."""


def join_names(names: Sequence[str], conjunction: str = "and") -> str:
    """Join `names` as in "a, b and c". The result is empty if `names` is."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def join_truncated(names: Sequence[str], max_count: int, conjunction: str = "and") -> str:
    """Join the first `max_count` names as in "a, b and 5 more". A single further name is written out."""
    if len(names) > max_count + 1:
        names = [*names[:max_count], f"{len(names) - max_count:,} more"]
    return join_names(names, conjunction)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular `noun` or its regular plural, as in "1,200 decisions"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_sample_size(decision_count: int, episode_count: int) -> str:
    """Return a phrase such as "1,200 decisions in 12 episodes"."""
    return f"{format_count(decision_count, 'decision')} in {format_count(episode_count, 'episode')}"


def format_config(values: Sequence[float]) -> str:
    """Format an environment configuration as comma-separated numbers, which the command line accepts."""
    return ",".join(f"{value:.10g}" for value in values)


def format_notes(notes: Sequence[str]) -> list[str]:
    """Return one prefixed line for each of a result's notes."""
    return [f"Note: {note}" for note in notes]
