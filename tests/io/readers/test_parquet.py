"""A Parquet file gives the result of the data frame that was saved to it."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polspace.errors import InputError
from tests.io.loading import get_inputs, load_in_chunks, load_table

CHOICES = [0, 1, 1, 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.parquet"


def test_names_that_differ_in_case_keep_their_columns(path):
    records = [{"A": row, "a": -row, "a_1": 7 * row} for row in range(4)]
    columns = {"C": [1, 1, 0, 0], "c": CHOICES, "c_1": [5, 6, 7, 9], "obs": records, "OBS": records[::-1]}
    pq.write_table(pa.table(columns), path)
    dataset = load_table(path, action="c")
    assert dataset.actions[0].action_index.tolist() == CHOICES
    assert get_inputs(dataset) == {
        "C": [1, 1, 0, 0],
        "c_1": [5, 6, 7, 9],
        **{f"obs.{key}": [record[key] for record in records] for key in records[0]},
        **{f"OBS.{key}": [record[key] for record in records[::-1]] for key in records[0]},
    }
    assert get_inputs(load_table(path, action="C", features="obs.a")) == {"obs.a": [0, -1, -2, -3]}


@pytest.mark.parametrize("item_type", [pa.int64(), pa.float32(), pa.float64()])
@pytest.mark.parametrize("is_saved", [True, False])
def test_null_in_nested_list_is_missing(path, item_type, is_saved):
    grids = [[[1, 2], [3, 4]], [[1, None], [3, 4]], [None, [3, 4]], [None, None], None, [[5, 6], [7, 8]]]
    table = pa.table({"grid": pa.array(grids, pa.list_(pa.list_(item_type))), "choice": [0, 0, 0, 0, 0, 1]})
    pq.write_table(table, path)
    dataset = load_table(path if is_saved else table)
    assert dataset.inputs.tolist() == [[1, 5], [2, 6], [3, 7], [4, 8]]
    assert dataset.dropped_counts_by_column == {"grid_0": 3, "grid_1": 4, "grid_2": 2, "grid_3": 2}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_pandas_durations_and_categories_read_as_the_frame(path, unit):
    frame = pd.DataFrame(
        {
            "delay": pd.to_timedelta([1, 3, 90, 2, None], unit="s").as_unit(unit),
            "block": pd.Categorical([1, 5, 20, 5, 1]),
            "choice": [*CHOICES, 1],
        }
    )
    frame.to_parquet(path)
    expected = {"delay": [1, 3, 90, 2], "block=5": [0, 1, 0, 1], "block=20": [0, 0, 1, 0]}
    assert get_inputs(load_table(path)) == get_inputs(load_table(frame)) == expected


def test_polars_durations_and_enums_read_as_seconds_and_labels(path):
    seconds = [0.5, 3, 90, 2]
    delays = [timedelta(seconds=value) for value in seconds]
    pl.DataFrame(
        {
            "delay": delays,
            "obs": [{"wait": delay} for delay in delays],
            "gaps": [[delay, 2 * delay] for delay in delays],
            "block": pl.Series(["1", "5", "5", "1"], dtype=pl.Enum(["1", "5"])),
            "choice": CHOICES,
        }
    ).write_parquet(path)
    assert get_inputs(load_table(path)) == {
        **dict.fromkeys(["delay", "obs.wait", "gaps_0"], seconds),
        "gaps_1": [1, 6, 180, 4],
        "block=5": [0, 1, 1, 0],
    }


def test_arrow_types_apply_to_every_chunk(path, monkeypatch):
    rows = np.arange(3000)
    columns = {"delay": pa.array(rows, pa.duration("ms")), "block": pa.array(rows % 3).dictionary_encode()}
    pq.write_table(pa.table(columns | {"choice": rows % 2}), path)
    assert get_inputs(load_in_chunks(monkeypatch, path)) == {
        "delay": (rows / 1000).tolist(),
        "block=1": (rows % 3 == 1).tolist(),
        "block=2": (rows % 3 == 2).tolist(),
    }


def test_unsupported_arrow_type_gives_a_note(path):
    pl.DataFrame(
        {"id": pl.Series(range(4), dtype=pl.Int128), "x": range(4), "choice": CHOICES}
    ).write_parquet(path)
    dataset = load_table(path, features="x")
    assert get_inputs(dataset) == {"x": [0, 1, 2, 3]}
    assert "durations are read in their stored unit" in dataset.notes[0]


def test_file_without_rows_is_skipped_among_others_and_raises_alone(path):
    frame = pd.DataFrame({"pos": [[row, 1.5] for row in range(4)], "choice": CHOICES})
    frame.to_parquet(path)
    frame[:0].to_parquet(empty_path := path.with_name("empty.parquet"))
    with pytest.raises(InputError, match=r"no rows in .*empty\.parquet"):
        load_table(empty_path)
    for paths in ([path, empty_path], [empty_path, path]):
        assert get_inputs(load_table(paths)) == {"pos_0": [0, 1, 2, 3], "pos_1": [1.5] * 4}


def test_file_without_columns_raises(path):
    pd.DataFrame().to_parquet(path)
    with pytest.raises(InputError, match=r"no rows in .*log\.parquet"):
        load_table(path)


def test_zero_byte_file_raises(path):
    path.touch()
    with pytest.raises(InputError, match=r"log\.parquet is empty"):
        load_table(path)


def test_list_columns_are_split_unless_ragged(load_content):
    frame = pd.DataFrame(
        {"pos": [[0.1, 2.0], None, [0.3, 4.0]], "path": [[1], [1, 2], []], "choice": [0, 1, 1]}
    )
    dataset = load_content(frame.to_parquet(), "log.parquet")
    assert dataset.inputs.tolist() == [[0.1, 0.3], [2, 4]]
    assert "different lengths" in dataset.features[2].untestable_reason
