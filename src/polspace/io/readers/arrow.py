"""Arrow IPC files and streams, which include Feather, through pyarrow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from polspace.data.column_spec import ColumnSpec
from polspace.io.limits import validate_byte_count, validate_column_count
from polspace.io.readers.in_memory import open_memory
from polspace.io.readers.libraries import import_extra, wrap_library_errors
from polspace.io.readers.options import ReadOptions
from polspace.io.readers.source import NoRowsError, Source


def open_arrow(path: Path, options: ReadOptions) -> Source:
    """Open the table as if it had been passed in memory. An uncompressed file is mapped and not copied."""
    pyarrow = import_extra("pyarrow", "arrow", path)
    with wrap_library_errors(path):
        table = _read_table(pyarrow, path)
        table.validate(full=True)  # Arrow trusts the offsets in a file, so a damaged one could crash it
    if not table.num_columns:
        raise NoRowsError(f"{path} has no columns.")
    source, _ = open_memory(table, ColumnSpec())
    return source.apply_transform(lambda chunk: replace(chunk, name=str(path)))


def _read_table(pyarrow: Any, path: Path) -> Any:
    with pyarrow.memory_map(str(path)) as file:
        signature = file.read_at(4, 0)
        if signature == b"FEA1":
            return import_extra("pyarrow.feather", "arrow", path).read_table(file)
        if signature == b"ARRO":
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pyarrow.ipc.open_stream(file)
        validate_column_count(len(reader.schema), str(path))
        loaded_batches, byte_count = [], 0
        for batch in batches:  # only a batch records its own size
            byte_count += batch.nbytes
            validate_byte_count(byte_count, f"The table in {path}")
            loaded_batches.append(batch)
        return pyarrow.Table.from_batches(loaded_batches, reader.schema)
