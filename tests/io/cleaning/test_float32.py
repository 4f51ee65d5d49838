"""A float32 column is compared and labelled in its own precision."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.io.loading import get_inputs, load_in_chunks, load_table

ROW_COUNT = 3000
ROWS = np.arange(ROW_COUNT)
LEVELS = np.random.default_rng(0).choice([0.05, 0.1, 0.7, -9.9], ROW_COUNT)
FRAME = pd.DataFrame({"row": ROWS, "coh": LEVELS.astype(np.float32), "choice": ROWS % 2})


@pytest.fixture(params=["pandas", "nullable", "polars", "arrow", "parquet", "mixed files", "chunks"])
def load_frame(request, tmp_path, monkeypatch):
    FRAME.to_parquet(path := tmp_path / "log.parquet")
    if request.param == "chunks":
        return lambda **options: load_in_chunks(monkeypatch, path, **options)
    data = {
        "pandas": FRAME,
        "nullable": FRAME.astype({"coh": "Float32"}),
        "polars": pl.from_pandas(FRAME),
        "arrow": pa.table(FRAME),
        "parquet": path,
    }.get(request.param)
    if data is None:
        FRAME[:1000].to_parquet(path)
        FRAME[1000:].to_csv(csv_path := tmp_path / "log.csv", index=False)
        data = [path, csv_path]
    return lambda **options: load_table(data, **options)


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ({"where": "coh <= 0.1"}, LEVELS <= 0.1),
        ({"where": "coh <= 1e-1 AND length('1e-1') = 4"}, LEVELS <= 0.1),
        ({"where": "coh >= 0.7 OR coh = 0.1"}, LEVELS >= 0.1),
        ({"where": "coh IN (0.1, 0.7)"}, LEVELS >= 0.1),
        ({"where": "size <= 0.1", "derive": {"size": "abs(coh)"}}, abs(LEVELS) <= 0.1),
        ({"where": "is_low", "derive": {"is_low": "coh <= 0.1"}}, LEVELS <= 0.1),
        ({"missing": {"coh": -9.9}}, LEVELS != -9.9),
    ],
)
def test_filters_compare_float32_as_decimal_values(load_frame, options, is_kept):
    assert get_inputs(load_frame(features="row,coh", **options))["row"] == ROWS[is_kept].tolist()


def test_lag_keeps_the_precision(load_frame):
    dataset = load_frame(features="row", lag={"coh": 1}, where="coh_lag1 <= 0.1 AND row <> 1000")
    assert get_inputs(dataset)["row"] == [row for row in ROWS[1:][LEVELS[:-1] <= 0.1] if row != 1000]


def test_labels_are_the_shortest_decimals(load_frame):
    assert load_frame(features="coh", categorical="coh").columns == ("coh=0.05", "coh=0.1", "coh=0.7")


def test_list_items_keep_the_precision(tmp_path):
    frame = pd.DataFrame({"obs": list(np.float32([LEVELS, ROWS]).T), "choice": ROWS % 2})
    frame.to_parquet(path := tmp_path / "log.parquet")
    for data in (frame, path):
        assert get_inputs(load_table(data, where="obs_0 <= 0.1"))["obs_1"] == ROWS[LEVELS <= 0.1].tolist()
