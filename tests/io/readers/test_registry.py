"""Selection of a reader by extension, and files that no reader supports."""

import bz2
import gzip
import pickle
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from polspace.errors import InputError
from polspace.io.readers import registry
from polspace.io.readers.source import Source
from tests.io.loading import load_table

CSV_TEXT = "x,choice\n0.5,left\n1.5,right\n2.5,left\n"


def test_registered_reader_opens_its_extension(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_readers", {})

    def open_toy_file(path, options):
        lines = [line.split() for line in path.read_text(options.encoding).splitlines()]
        columns = {name: np.array(values, dtype=object) for name, *values in lines}
        return Source(str(path), list(columns), lambda names, _: {name: columns[name] for name in names})

    registry.register_reader(".toy", open_toy_file)
    (tmp_path / "log.TOY").write_text("x 0.5 1.5 2.5\nchoice gauché droite gauché", "utf-16")
    dataset = load_table(tmp_path / "log.TOY", encoding="utf-16")
    assert (dataset.inputs.tolist(), dataset.actions[0].labels) == ([[0.5, 1.5, 2.5]], ("droite", "gauché"))


def test_reader_with_columns_of_different_lengths_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_readers", {})
    columns = {"x": np.arange(3.0), "choice": np.array([0, 1, 0, 1])}
    registry.register_reader(".toy", lambda path, _: Source(str(path), list(columns), lambda *_: columns))
    (tmp_path / "log.toy").write_text("unused")
    with pytest.raises(InputError, match=r"different lengths \(3 to 4 rows\)"):
        load_table(tmp_path / "log.toy")


def test_csv_reader_imports_no_other_reader(tmp_path):
    (tmp_path / "log.csv").write_text(CSV_TEXT)
    program = (
        "import sys; from pathlib import Path; from polspace.io.readers.registry import open_file;"
        "open_file(Path(sys.argv[1])); print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "log.csv"], text=True
    ).split()
    assert "polspace.io.readers.delimited" in modules
    assert not {"polspace.io.readers.workbook", "h5py", "narwhals", "rdata", "scipy.io"} & set(modules)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", CSV_TEXT)


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE log (x)")


@pytest.mark.parametrize("name", ["log.csv", "log.bin", "log.jsonl"])
@pytest.mark.parametrize(
    ("write_file", "description"),
    [
        (lambda path: path.write_bytes(pickle.dumps({"x": [1]})), "a Python pickle"),
        (write_zip, "a ZIP archive"),
        (write_sqlite, "an SQLite database"),
        (lambda path: path.write_bytes(bytes(12) + b"\xc2\xea\x81\x60" + bytes(99)), "a SAS data set"),
        (lambda path: Image.new("L", (4, 4)).save(path, "png"), "an image"),
        (lambda path: Image.new("L", (4, 4)).save(path, "jpeg"), "an image"),
        (lambda path: pd.DataFrame({"x": [1]}).to_parquet(path), "a Parquet file"),
        (lambda path: path.write_bytes(gzip.compress(CSV_TEXT.encode())), "compressed with gzip"),
        (lambda path: path.write_bytes(bz2.compress(CSV_TEXT.encode())), "compressed with bzip2"),
        (lambda path: np.random.default_rng(0).normal(size=500).tofile(path), "a binary file of an unknown"),
        (lambda path: path.touch(), "empty"),
    ],
)
def test_unsupported_or_mislabelled_format_raises_with_format_name(tmp_path, name, write_file, description):
    write_file(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is {description}"):
        load_table(tmp_path / name)


@pytest.mark.parametrize("name", ["PAR1", "ARROW1", "BZh9", "PK", "X"])
def test_header_that_resembles_file_signature_is_text(tmp_path, name):
    (tmp_path / "log.csv").write_text(CSV_TEXT.replace("x", name))
    assert load_table(tmp_path / "log.csv").columns == (name,)


def test_custom_source_loads_as_table():
    columns = {"x": np.array([0.5, 1.5, 2.5]), "choice": np.array([0, 1, 0])}
    source = Source("toy", list(columns), lambda names, _: {name: columns[name] for name in names})
    assert load_table(source).inputs.tolist() == [[0.5, 1.5, 2.5]]
