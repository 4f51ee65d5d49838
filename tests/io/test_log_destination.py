"""Replacing an existing log."""

import gzip

import numpy as np
import pytest

from polspace.errors import InputError
from polspace.io.writer import create_log_destination, write_table

TABLE = {"episode": np.array([0, 0, 1]), "step": np.array([0, 1, 0]), "cue": np.array([0.5, -1.0, 2.0])}


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.jsonl"])
@pytest.mark.parametrize("comment", ["# subject was tired", "tired,,"])
def test_edited_log_is_replaced_only_with_overwrite(tmp_path, name, comment):
    path = tmp_path / name
    destination = create_log_destination(path, list(TABLE), overwrite=False)
    write_table(TABLE, destination)
    write_table(TABLE, destination)  # an unedited log is replaced
    original_content = path.read_bytes()
    with (gzip.open if name.endswith(".gz") else open)(path, "at") as file:
        file.write(comment + "\n")
    edited_content = path.read_bytes()

    with pytest.raises(InputError, match="something other than a log"):
        write_table(TABLE, destination)
    assert path.read_bytes() == edited_content

    write_table(TABLE, create_log_destination(path, list(TABLE), overwrite=True))
    assert path.read_bytes() == original_content
