"""Writing a report as one self-contained HTML file that runs no script."""

import io
import os
import re
import warnings
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from polspace.errors import InputError
from polspace.io.atomic import Destination, compute_checksum, list_input_paths
from polspace.report.html import render_prose
from polspace.report.text import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from polspace.report.sections import Section


_GENERATOR_TAG = b'<meta name="generator" content="polspace">'
_CHECKSUM_TAG = re.compile(rb'<meta name="checksum" content="([0-9a-f]{64})">')


def check_destination(
    path: str | os.PathLike[str] | None, overwrite: bool = False, inputs: object = None
) -> None:
    """Validate, before a long computation, that a report may be written to `path`.

    Args:
        path: The report's file, or None if no report is requested.
        overwrite: Also replace a file that is not an unedited report.
        inputs: The run's data. Any paths in it are never replaced.

    Raises:
        InputError: The file may not be replaced, or cannot be written.
    """
    if path is not None:
        _create_destination(path, overwrite, inputs).validate_path()


def _create_destination(path: str | os.PathLike[str], overwrite: bool, inputs: object = None) -> Destination:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`report` needs a name that ends in .html, not {str(path)!r}.")
    description = "a report, or was edited"
    return Destination(
        Path(path), "report", description, _is_unedited_report, overwrite, list_input_paths(inputs)
    )


def _is_unedited_report(path: Path) -> bool:
    """Return whether `path` is a report that has not been edited since it was written."""
    with path.open("rb") as file:
        if _GENERATOR_TAG not in (head := file.read(300)):
            return False
        checksum = _CHECKSUM_TAG.search(head)
        content = _CHECKSUM_TAG.sub(b"", head + file.read(), count=1)
    # Reports of the first release have only the generator tag.
    return checksum is None or checksum[1].decode() == compute_checksum(content)


def write_page(sections: Sequence[Section], path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write the page atomically, with a checksum that lets a later run detect manual edits.

    Args:
        sections: The report's sections, of which there is at least one.
        path: An `.html` file.
        overwrite: Also replace a file that is not an unedited report.

    Raises:
        InputError: The file may not be replaced, or cannot be written.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polspace.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "encode_figure": encode_figure,
        "escape_unprintable": escape_unprintable,
        "render_prose": render_prose,
    }
    page = environment.get_template("page.html").render(sections=sections).encode()
    checksum_tag = f'<meta name="checksum" content="{compute_checksum(page)}">'.encode()
    with _create_destination(path, overwrite).write_file() as temporary_file:
        temporary_file.write_bytes(page.replace(_GENERATOR_TAG, _GENERATOR_TAG + checksum_tag, 1))


def encode_figure(figure: Figure) -> str:
    """Return `figure` as an SVG data URL for an `img` element, in which browsers run no script."""
    import matplotlib

    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "polspace"}),
        warnings.catch_warnings(),
    ):
        # The browser renders the text with its own fonts, so glyphs that Matplotlib lacks do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
