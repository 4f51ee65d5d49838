"""The reader for each file extension. A reader's module is imported when a file needs it."""

import csv
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from zipfile import BadZipFile

import duckdb
from python_calamine import CalamineError

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io import sql
from polspace.io.limits import create_memory_error
from polspace.io.names import find_closest_name
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.signatures import validate_signature
from polspace.io.readers.source import Cells, ChunkOptions, Source
from polspace.io.readers.text_files import create_decoding_error

type Reader = Callable[[Path, ReadOptions], Source]


class FileFormat(NamedTuple):
    """A built-in format.

    Attributes:
        extensions: In lower case, separated by spaces.
        reader: `module:function` in this package.
        is_text: Whether the format is text, which may also be gzipped.
    """

    extensions: str
    reader: str
    is_text: bool = False


_DEFAULT_FORMAT = FileFormat(".csv .tsv", "delimited:open_delimited", is_text=True)
_FORMATS = [
    _DEFAULT_FORMAT,
    FileFormat(".jsonl .ndjson .json", "json_records:open_json", is_text=True),
    FileFormat(".parquet .pq", "parquet:open_parquet"),
    FileFormat(".xlsx .xlsm .xls .ods", "workbook:open_workbook"),
    FileFormat(".npz .npy", "numpy_files:open_numpy"),
    FileFormat(".mat", "matlab:open_matlab"),
    FileFormat(".h5 .hdf5 .hdf", "hdf5:open_hdf5"),
    FileFormat(".dta .sav .zsav .por", "stata_spss:open_stata_or_spss"),
    FileFormat(".rds .rda .rdata", "r_files:open_r"),
    FileFormat(".arrow .arrows .feather .ipc", "arrow:open_arrow"),
]
_registered_readers: dict[str, Reader] = {}


def register_reader(extension: str, reader: Reader) -> None:
    """Use `reader` for the files whose names end in `extension`, in this process.

    Args:
        extension: Such as ".edf", in any letter case. It takes precedence over a built-in format.
        reader: A function of the path and the `ReadOptions` that returns a `Source`.

    Raises:
        InputError: `extension` does not start with a dot.
    """
    if not extension.startswith("."):
        raise InputError(f"The extension must start with a dot, as in '.edf', not {extension!r}.")
    _registered_readers[extension.lower()] = reader


def open_file(
    path: Path, expected_names: Collection[str] = (), column_spec: ColumnSpec | None = None
) -> Source:
    """Open a file with the reader for its extension. An unlisted extension means delimited text.

    Args:
        path: The file.
        expected_names: See `ReadOptions`.
        column_spec: See `ReadOptions`.

    Raises:
        InputError: The file is absent, damaged, too large or in an unsupported format. Later reads of the
            returned source raise it too.
    """
    options = ReadOptions(expected_names, column_spec or ColumnSpec())
    with _wrap_read_errors(path):
        _validate_is_file(path)
        if reader := _find_registered_reader(path):
            # Chunks are read by worker processes, in which the reader is not registered.
            source = replace(reader(path, options), iter_chunks=None)
        else:
            file_format = _find_format(path)
            validate_signature(path, expects_text=file_format.is_text and options.encoding is None)
            source = resolve_name(f"{__package__}.{file_format.reader}")(path, options)
    return _wrap_source(source, path)


def _find_registered_reader(path: Path) -> Reader | None:
    name = path.name.lower()
    return next((reader for suffix, reader in _registered_readers.items() if name.endswith(suffix)), None)


def _find_format(path: Path) -> FileFormat:
    is_gzipped = path.suffix.lower() == ".gz"
    extension = (path.with_suffix("") if is_gzipped else path).suffix.lower()
    file_format = next(
        (entry for entry in _FORMATS if extension in entry.extensions.split()), _DEFAULT_FORMAT
    )
    if is_gzipped and not file_format.is_text:
        raise InputError(f"{path} is a compressed {extension} file. Extract it first.")
    return file_format


def _wrap_source(source: Source, path: Path) -> Source:
    """Make the errors of later reads name the file, and reject columns of different lengths."""

    def read_columns(names: Sequence[str], verbatim: Collection[str]) -> Cells:
        with _wrap_read_errors(path):
            cells = source.read_columns(names, verbatim)
        if len(lengths := {len(values) for values in cells.values()}) > 1:
            raise InputError(
                f"{path} has columns of different lengths ({min(lengths):,} to {max(lengths):,} rows). Give "
                "every column one value for each decision."
            )
        return cells

    def iter_chunks(chunk_options: ChunkOptions) -> Iterator[Source]:
        assert source.iter_chunks is not None
        with _wrap_read_errors(path):
            yield from (_wrap_source(chunk, path) for chunk in source.iter_chunks(chunk_options))

    return replace(
        source, path=path, read_columns=read_columns, iter_chunks=source.iter_chunks and iter_chunks
    )


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise create_decoding_error(path, getattr(error, "encoding", "UTF-8").upper()) from error
    except (MemoryError, duckdb.OutOfMemoryException) as error:
        raise create_memory_error(str(path)) from error
    except (OSError, EOFError, zlib.error, csv.Error, BadZipFile, CalamineError, duckdb.Error) as error:
        raise InputError(f"Cannot read {path}: {sql.get_error_reason(error)}.") from error


def _validate_is_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name the files in it, as in {path / '*.csv'}.")
    if not path.exists():
        sibling_names = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
        closest_name = find_closest_name(path.name, sibling_names)
        hint = f" Did you mean {path.parent / closest_name}?" if closest_name else ""
        raise InputError(f"There is no file {path}.{hint}")
    if not path.is_file():
        raise InputError(
            f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first."
        )
