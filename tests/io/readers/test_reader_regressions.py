"""Invalid encodings, notes on skipped files, and the precision of masked arrays."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from polspace.errors import InputError
from polspace.io.readers.frames import to_array
from tests.io.loading import load_in_chunks, load_table


def create_frame(row_count=40, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "cue": rng.normal(size=row_count),
            "venue": rng.choice(["café", "bar"], row_count),
            "choice": rng.integers(2, size=row_count),
        }
    )


@pytest.fixture(params=["dta", "sav"])
def readstat_path(request, tmp_path):
    path = tmp_path / f"log.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(create_frame(), path)
    return path


@pytest.mark.parametrize("encoding", ["utf-17", "hex", "", 8])
def test_readstat_reader_rejects_invalid_encoding_name(readstat_path, encoding):
    with pytest.raises(InputError, match="`encoding` must name a text encoding"):
        load_table(readstat_path, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "ascii"])
def test_readstat_reader_reports_unusable_encoding(readstat_path, encoding):
    with pytest.raises(InputError, match=f"cannot be decoded as '{encoding}'"):
        load_table(readstat_path, encoding=encoding)


def test_readstat_reader_accepts_valid_encoding(readstat_path):
    dataset = load_table(readstat_path, encoding="utf-8")
    np.testing.assert_array_equal(dataset.inputs[0], create_frame()["cue"])


def test_masked_float32_array_keeps_precision():
    values = np.ma.masked_array([0.1, 0.2, 0.3], mask=[False, True, False], dtype=np.float32)
    np.testing.assert_array_equal(to_array(values), np.float32([0.1, np.nan, 0.3]), strict=True)


def test_where_compares_masked_float32_array_in_float32():
    frame = create_frame()
    levels = np.tile([0.1, 0.3], 20)
    contrast = np.ma.masked_array(levels, mask=np.arange(40) < 4, dtype=np.float32)
    table = {"cue": frame["cue"].to_numpy(), "contrast": contrast, "choice": frame["choice"].to_numpy()}
    dataset = load_table(table, features="cue", where="contrast = 0.1")
    np.testing.assert_array_equal(dataset.inputs[0], frame["cue"][4::2])


@pytest.mark.parametrize("skipped_name", ["~$log.xlsx", "empty.parquet"])
def test_chunked_read_reports_skipped_file(tmp_path, monkeypatch, skipped_name):
    paths = [tmp_path / "first.parquet", tmp_path / skipped_name, tmp_path / "second.parquet"]
    for seed, (path, row_count) in enumerate(zip(paths, [1500, 0, 1500], strict=True)):
        create_frame(row_count, seed).to_parquet(path)
    expected_notes = [note for note in load_table(paths).notes if skipped_name in note]
    chunked_notes = [note for note in load_in_chunks(monkeypatch, paths).notes if skipped_name in note]
    assert len(expected_notes) == 1
    assert chunked_notes == expected_notes
