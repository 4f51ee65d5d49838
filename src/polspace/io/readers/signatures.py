"""File signatures, used only to name a file whose extension does not match its content."""

import codecs
import re
from pathlib import Path

from polspace.errors import InputError

_HEAD_BYTES = 1024
_EXPORT_ADVICE = "Export the table as CSV or Parquet."
_EXTRACT_ADVICE = "Extract it, and pass the table."

# Signature, description, the extensions that may have this signature, and advice. The first match counts.
_SIGNATURES = [
    (rb"PAR1[\x00-\x08\x15]", "a Parquet file", ".parquet .pq", "Rename it to end in .parquet."),
    (rb"\x93NUMPY", "a NumPy array", ".npy .npz", "Rename it to end in .npy."),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", ".mat", "Rename it to end in .mat."),
    (rb"\x89HDF\r\n", "an HDF5 file", ".h5 .hdf5 .hdf .mat", "Rename it to end in .h5."),
    (rb"<stata_dta>", "a Stata file", ".dta", "Rename it to end in .dta."),
    (rb"\$FL[23]@\(#\)", "an SPSS file", ".sav .zsav", "Rename it to end in .sav."),
    (rb"RD[AX][23]\n[AX]\n", "an R workspace", ".rda .rdata .rds", "Rename it to end in .rda."),
    (rb"X\n\0\0\0[\x02\x03]", "an R object", ".rds .rda .rdata", "Rename it to end in .rds."),
    (
        rb"ARROW1\0\0|FEA1\0|\xff{4}...\0",
        "an Arrow file",
        ".arrow .arrows .feather .ipc",
        "Rename it to end in .arrow.",
    ),
    (
        rb"PK\x03\x04.{26}[^\0]+\.npy",
        "a NumPy archive",
        ".npz .npy",
        "Rename it to end in .npz.",
    ),
    (
        rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|docProps/)",
        "an Office document",
        ".xlsx .xlsm .xls",
        "If it is a workbook, rename it to end in .xlsx.",
    ),
    (rb"PK\x03\x04", "a ZIP archive", ".npz .xlsx .xlsm .ods", _EXTRACT_ADVICE),
    (
        rb"\xd0\xcf\x11\xe0",
        "an old or encrypted Office document",
        ".xls",
        "Remove any password, and save it as .xlsx.",
    ),
    (rb"\x1f\x8b\x08", "compressed with gzip", ".gz .rds .rda .rdata", "Add .gz to its name, or extract it."),
    (rb"BZh\d1AY&SY", "compressed with bzip2", ".rds .rda .rdata", _EXTRACT_ADVICE),
    (rb"\xfd7zXZ\0", "compressed with xz", ".rds .rda .rdata", _EXTRACT_ADVICE),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "", _EXTRACT_ADVICE),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", "an archive", "", _EXTRACT_ADVICE),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, which polspace does not load because that could run code",
        "",
        "If you trust it, load it in Python and pass the table, or save it as Parquet.",
    ),
    (rb"SQLite format 3\0", "an SQLite database", "", _EXPORT_ADVICE),
    (rb".{8}DUCK.\0", "a DuckDB database", "", _EXPORT_ADVICE),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS data set", "", _EXPORT_ADVICE),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*", "an image", "", "Pass a table of decisions."),
    (rb"%PDF-\d", "a PDF document", "", "Pass a table of decisions."),
]
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x19]")
_MAX_CONTROL_FRACTION = 0.02


def validate_signature(path: Path, expects_text: bool) -> None:
    """Check that the first bytes of a file do not contradict its extension.

    Args:
        path: An existing file.
        expects_text: Whether the file must be text in the default encoding.

    Raises:
        InputError: The file is empty, or has another format, which the message names.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path} is empty.")
    for signature, description, extensions, advice in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            if path.suffix.lower() in extensions.split():
                return
            raise InputError(f"{path} is {description}. {advice}")
    if expects_text and _is_binary(head):
        raise InputError(f"{path} is a binary file of an unknown format. {_EXPORT_ADVICE}")


def _is_binary(head: bytes) -> bool:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return False
    control_count = len(_CONTROL_BYTE.findall(head))
    return control_count > max(_MAX_CONTROL_FRACTION * len(head), 2) or bytes(8) in head.rstrip(b"\0")
