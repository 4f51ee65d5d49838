"""Stata, SPSS, R and Arrow files, whose columns carry labels and types."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from polspace.io.readers.registry import open_file
from polspace.io.table import Table
from tests.io.loading import assert_chunked_load_equals_whole_load, get_inputs, load_table, set_chunk_limits
from tests.io.readers.file_writers import write_arrow_stream
from tests.io.travel_log import make_travel_log
from tests.support.r_objects import create_r_object, save_r_data_frame

R_SAMPLES = Path(rdata.TESTDATA_PATH)
FRAME = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5], "region": [1, 2, 3, 1], "choice": [2, 1, 2, 1]})
LABELS = {"region": {1: "north", 2: "south", 3: "NA"}, "choice": {1: "reject", 2: "accept"}}


def read_cells(path):
    source = open_file(path)
    cells, _ = Table([source], ColumnSpec()).read_saved_cells(source.header)
    return {name: [None if cell != cell else cell for cell in cells[name].tolist()] for name in source.header}


@pytest.mark.parametrize("name", ["114.dta", "118.dta", "log.sav", "log.zsav"])
def test_value_labels_stay_labels(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".dta":
        FRAME.to_stata(path, write_index=False, value_labels=LABELS, version=int(path.stem))
    else:
        pyreadstat.write_sav(FRAME, path, variable_value_labels=LABELS, compress=path.suffix == ".zsav")
    dataset = load_table(path)
    assert get_inputs(dataset) == {
        "x": [0.5, 1.5, 2.5, 3.5],
        "region=north": [1, 0, 0, 1],
        "region=south": [0, 1, 0, 0],
    }
    assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
        ("accept", "reject"),
        [0, 1, 0, 1],
    )


def test_two_codes_with_one_label_stay_distinct(tmp_path):
    labels = {"region": {1: "other", 2: "other"}}
    pyreadstat.write_sav(FRAME, tmp_path / "log.sav", variable_value_labels=labels)
    assert read_cells(tmp_path / "log.sav")["region"] == ["other (1)", "other (2)", "3", "other (1)"]


def test_user_missing_values_are_missing(tmp_path):
    frame = pd.DataFrame({"age": [20, 99, 30, -2, 40], "side": list("lrrlz"), "choice": [0, 1, 1, 0, 1]})
    pyreadstat.write_sav(
        frame,
        tmp_path / "log.sav",
        variable_value_labels={"age": {99: "refused"}},
        missing_ranges={"age": [{"lo": -9, "hi": -1}, 99], "side": ["z"]},
    )
    frame = frame.assign(age=[20, "a", 30, "b", 40], side=["l", "r", "r", "l", ""])
    pyreadstat.write_dta(frame, tmp_path / "log.dta", missing_user_values={"age": ["a", "b"]})
    for name in ("log.sav", "log.dta"):
        dataset = load_table(tmp_path / name, features="age,side")
        assert get_inputs(dataset) == {"age": [20, 30], "side=r": [0, 1]}


def test_numeric_column_with_one_labelled_code_raises_unless_declared_missing(tmp_path):
    frame = pd.DataFrame({"age": [*range(20, 60), 99], "choice": np.arange(41) % 2})
    frame.to_stata(tmp_path / "log.dta", write_index=False, value_labels={"age": {99: "refused"}})
    with pytest.raises(InputError, match="'refused'"):
        load_table(tmp_path / "log.dta")
    for code in (99, "refused"):
        dataset = load_table(tmp_path / "log.dta", missing={"age": code})
        assert get_inputs(dataset) == {"age": list(range(20, 60))}


def test_spss_durations_are_seconds_and_dates_sort(tmp_path):
    frame = FRAME.assign(
        x=[90_000, 1.5, 60, 0], when=pd.to_datetime(["2024-03-04", "2024-01-02", "2023-12-31", "2025-01-01"])
    )
    pyreadstat.write_sav(frame, tmp_path / "log.sav", variable_format={"x": "TIME8"})
    dataset = load_table(tmp_path / "log.sav", features="x", order="when")
    assert get_inputs(dataset) == {"x": [60, 1.5, 90_000, 0]}


@pytest.mark.parametrize(
    "path", sorted(R_SAMPLES.glob("generated/test_dataframe_dtypes_with_na__*")), ids=lambda path: path.name
)
def test_missing_values_written_by_r_are_missing(path):
    source = open_file(path, column_spec=ColumnSpec(action="int", ignore="complex"))
    cells = source.read_columns(["int", "float", "string", "bool"], ())
    assert cells["int"].tolist() == [10, 20, 30, None]
    np.testing.assert_array_equal(cells["float"], [1.1, 2.2, 3.3, np.nan])
    assert cells["string"].tolist() == ["x", "y", "z", None]
    assert cells["bool"].tolist() == [True, False, True, None]


@pytest.mark.parametrize("name", ["test_dataframe.rda", "test_dataframe.rds"])
def test_factors_written_by_r_are_categorical(name):
    assert read_cells(R_SAMPLES / name) == {"class": ["a", "b", "b"], "value": [1, 2, 3]}
    assert list(open_file(R_SAMPLES / name).categorical) == ["class"]


def test_action_selects_data_frame_in_r_workspace(tmp_path):
    people = pd.DataFrame({"age": [20.0, 30, 40, 50]})
    rdata.write_rda(tmp_path / "one.RData", {"people": people, "trials": FRAME, "seed": 3})
    dataset = load_table(tmp_path / "one.RData")
    assert dataset.columns == ("x", "region")
    assert "and not people, seed" in " ".join(dataset.notes)
    rdata.write_rda(tmp_path / "two.rda", {"pilot": FRAME.assign(x=FRAME.x + 1), "main": FRAME})
    with pytest.raises(InputError, match="several tables with that action: pilot, main"):
        load_table(tmp_path / "two.rda")
    assert (
        get_inputs(load_data(tmp_path / "two.rda", ColumnSpec(action="main.choice")))["main.x"]
        == FRAME.x.tolist()
    )


def test_r_difftime_date_integer64_and_labelled_classes_are_converted(tmp_path):
    labels = create_r_object([1.0, 2.0], names=np.array(["left", "right"]))
    columns = {
        "wait": create_r_object([1.5, np.nan], class_="difftime", units="mins"),
        "day": create_r_object([0.0, 31.0], class_="Date"),
        "id": create_r_object(np.array([2**60 + 1, -(2**63)]).view(float), class_="integer64"),
        "side": create_r_object([2.0, 9.0], class_="haven_labelled", na_values=9.0, labels=labels),
    }
    save_r_data_frame(tmp_path / "log.rds", columns, 2)
    assert read_cells(tmp_path / "log.rds") == {
        "wait": [90, None],
        "day": ["1970-01-01", "1970-02-01"],
        "id": [2**60 + 1, None],
        "side": ["right", None],
    }


@pytest.mark.parametrize(
    ("name", "write_frame"),
    [
        ("log.dta", pd.DataFrame.to_stata),
        ("log.sav", pyreadstat.write_sav),
        ("log.por", pyreadstat.write_por),
        ("log.rds", lambda frame, path: rdata.write_rds(path, frame)),
        ("log.feather", pd.DataFrame.to_feather),
        ("log.arrow", write_arrow_stream),
    ],
)
def test_truncated_file_raises_single_line_error(tmp_path, name, write_frame):
    path = tmp_path / name
    write_frame(
        pd.DataFrame({"x": np.random.default_rng(0).normal(size=500), "choice": np.arange(500) % 2}), path
    )
    assert load_table(path, features="x").inputs.shape == (1, 500)
    content = path.read_bytes()
    for length in (3, 100, len(content) * 2 // 3 + 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"\ACannot read .*log[^\n]*\Z"):
            load_table(path)


def test_large_arrow_file_is_read_in_chunks(tmp_path, monkeypatch):
    set_chunk_limits(monkeypatch)
    make_travel_log().to_feather(tmp_path / "log.feather", chunksize=1000)
    options = {
        "action": "choice",
        "episode": "day",
        "features": "x,y,location,choice_lag1",
        "lag": {"choice": 1},
    }
    assert_chunked_load_equals_whole_load(tmp_path / "log.feather", **options)
