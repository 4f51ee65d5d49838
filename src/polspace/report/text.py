"""Rendering of paragraphs and tables as plain text."""

import textwrap
from collections.abc import Iterable

from polspace.errors import PARAMETER_FORMATTER
from polspace.report.formatting import Block, Document, Table
from polspace.report.summaries import describe_identification, describe_subjects

LINE_WIDTH = 100


def render_identification(document: Document) -> str:
    """Render the document of an `Identification` as text."""
    return render_blocks(describe_identification(document))


def render_subjects(document: Document) -> str:
    """Render the document of an `Identifications` as text."""
    return render_blocks(describe_subjects(document))


def render_blocks(blocks: Iterable[Block]) -> str:
    """Render `blocks` as wrapped paragraphs and aligned tables, separated by blank lines."""
    return "\n\n".join(
        "\n".join(_render_table(block) if isinstance(block, Table) else map(_wrap_line, block))
        for block in blocks
    )


def to_printable(prose: str) -> str:
    """Apply `PARAMETER_FORMATTER` to `prose`, and escape its unprintable characters."""
    return escape_unprintable(PARAMETER_FORMATTER.get()(prose))


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a column name cannot move the cursor or recolour a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _wrap_line(line: str) -> str:
    return textwrap.fill(
        to_printable(line), LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def _render_table(table: Table) -> list[str]:
    # Cells hold names and numbers, and never refer to a parameter.
    rows = [[escape_unprintable(cell) for cell in row] for row in (table.header, *table.rows)]
    columns = []
    for is_right_aligned, cells in zip(table.is_right_aligned, zip(*rows, strict=True), strict=True):
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_right_aligned else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
