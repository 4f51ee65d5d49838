"""Glob patterns, and lock files or empty files among the matches."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.pipeline import load_data

SPEC = ColumnSpec(action="choice", features="x")


def make_frame(offset):
    return pd.DataFrame({"x": [offset + 0.5, offset + 1.5], "choice": ["left", "right"]})


def test_pattern_is_expanded_in_sorted_order(tmp_path):
    directory = tmp_path / "day[1]"
    directory.mkdir()
    for name, offset in {"run2.csv": 20, "run1.csv": 10, "run[1].csv": 30}.items():
        make_frame(offset).to_csv(directory / name, index=False)
    for pattern in (directory / "*.csv", str(tmp_path / "**" / "run*.csv")):
        assert load_data(pattern, SPEC).inputs.tolist() == [[10.5, 11.5, 20.5, 21.5, 30.5, 31.5]]
    assert load_data(directory / "run?.csv", SPEC).inputs.tolist() == [[10.5, 11.5, 20.5, 21.5]]
    assert load_data(directory / "run[1].csv", SPEC).inputs.tolist() == [[30.5, 31.5]]
    with pytest.raises(InputError, match="There is no file"):
        load_data(directory / "run[2].csv", SPEC)
    with pytest.raises(InputError, match="No file matches"):
        load_data(directory / "*.tsv", SPEC)
    with pytest.raises(InputError, match="is named 2 times"):
        load_data([directory / "*.csv", directory / "run1.csv"], SPEC)


def test_lock_file_is_skipped_among_workbooks_and_raises_alone(tmp_path):
    make_frame(0).to_excel(tmp_path / "book.xlsx", index=False)
    (tmp_path / "~$book.xlsx").write_bytes(b"\x03Ann".ljust(165))
    for paths in (tmp_path / "*.xlsx", sorted(tmp_path.iterdir(), reverse=True)):
        dataset = load_data(paths, SPEC)
        assert dataset.inputs.tolist() == [[0.5, 1.5]]
        assert "~$book.xlsx is the lock file" in " ".join(dataset.notes)
    with pytest.raises(InputError, match="is the lock file"):
        load_data(tmp_path / "~$book.xlsx", SPEC)


@pytest.mark.parametrize(
    "empty_table",
    [
        pa.Table.from_pandas(make_frame(0)).slice(0, 0),
        pa.table({"x": [], "choice": []}),
        pa.table({"x": pa.array([], pa.list_(pa.float64()))}),
        pa.table({}),
    ],
)
def test_empty_parquet_file_is_skipped_among_others(tmp_path, empty_table):
    make_frame(0).to_parquet(tmp_path / "b.parquet")
    for name in ("a.parquet", "c.parquet"):
        pq.write_table(empty_table, tmp_path / name)
    dataset = load_data(tmp_path / "*.parquet", SPEC)
    assert dataset.inputs.tolist() == [[0.5, 1.5]]
    assert sum("Skipped a file" in note for note in dataset.notes) == 2
    with pytest.raises(InputError, match=r"a\.parquet"):
        load_data([tmp_path / "a.parquet", tmp_path / "c.parquet"], SPEC)
