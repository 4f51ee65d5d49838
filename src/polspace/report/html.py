"""Rendering of paragraphs and tables as HTML fragments, which notebooks display."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from polspace.errors import PARAMETER_REFERENCE
from polspace.report.formatting import Block, Document, Table
from polspace.report.summaries import describe_identification, describe_subjects
from polspace.report.text import escape_unprintable, to_printable

_CODE_REFERENCE = re.compile(f"{PARAMETER_REFERENCE.pattern}|`study [a-z]+`")


def render_identification(document: Document) -> str:
    """Render the document of an `Identification` as an HTML fragment."""
    return _render_blocks(describe_identification(document))


def render_subjects(document: Document) -> str:
    """Render the document of an `Identifications` as an HTML fragment."""
    return _render_blocks(describe_subjects(document))


def render_prose(prose: str) -> str:
    """Escape `prose` for HTML, and render each reference to a parameter or a command as a code element."""
    fragments, start = [], 0
    for reference in _CODE_REFERENCE.finditer(prose):
        code = to_printable(reference[0]).strip("`")
        fragments += [_escape_text(prose[start : reference.start()]), f"<code>{escape(code)}</code>"]
        start = reference.end()
    return "".join([*fragments, _escape_text(prose[start:])])


def _escape_text(text: str) -> str:
    return escape(escape_unprintable(text))


def _render_blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(
        _render_table(block)
        if isinstance(block, Table)
        else f"<p>{'<br>'.join(map(render_prose, block))}</p>"
        for block in blocks
    )


def _render_table(table: Table) -> str:
    body = "".join(_render_row("td", row) for row in table.rows)
    return f"<table><thead>{_render_row('th', table.header)}</thead><tbody>{body}</tbody></table>"


def _render_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_escape_text(cell)}</{tag}>" for cell in cells) + "</tr>"
