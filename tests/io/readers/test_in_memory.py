"""In-memory tables: data frames, dicts and NumPy arrays."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from tests.io.loading import get_inputs

COLUMNS = {
    "id": [2**60 + 1, 2**60, 2**60 + 1, 2**60, None],
    "x": [0.5, 1.5, None, 3.5, 4.5],
    "side": ["l", "r", "l", "l", None],
    "flag": [True, False, True, False, None],
    "pos": [[1, 2], [3, 4], [5, 6], [7, 8], None],
    "choice": [10, 2, 2, 10, 2],
}


def make_pandas_frame(columns):
    return pd.DataFrame(columns | {"id": pd.array(columns["id"], "Int64")}).convert_dtypes()


@pytest.mark.parametrize("convert_table", [dict, make_pandas_frame, pl.DataFrame, pa.table])
def test_every_table_type_gives_the_same_dataset(convert_table):
    dataset = load_data(convert_table(COLUMNS), ColumnSpec(action="choice", episode="id"))
    assert dataset.columns == ("x", "side=r", "flag", "pos_0", "pos_1")
    assert dataset.inputs.tolist() == [[0.5, 1.5, 3.5], [0, 1, 0], [1, 0, 0], [1, 3, 7], [2, 4, 8]]
    assert dataset.episode.tolist() == [0, 1, 1]
    assert dataset.actions[0].labels == ("2", "10")
    assert dataset.actions[0].action_index.tolist() == [1, 0, 1]
    assert dataset.dropped_row_count == 2


def test_pandas_categories_datetimes_and_durations_are_converted():
    frame = pd.DataFrame(
        {
            "code": pd.Categorical([3, 1, 2]),
            "when": pd.to_datetime(["2024-01-10", "2024-01-02", "2023-12-31"]),
            "wait": pd.to_timedelta([1, 2, 3], "min"),
            "choice": [0, 1, 1],
        }
    )
    dataset = load_data(frame, ColumnSpec(action="choice", order="when"))
    assert dataset.columns == ("code=2", "code=3", "wait")
    assert dataset.inputs.tolist() == [[1, 0, 0], [0, 0, 1], [180, 120, 60]]


@pytest.mark.parametrize("order", "CF")
def test_array_without_missing_values_is_not_copied(order):
    array = np.random.default_rng(0).normal(size=(60, 3)).copy(order)
    dataset = load_data(array, ColumnSpec(action=np.arange(60) % 3 + 5, episode=np.arange(60) // 20 * -4))
    assert dataset.inputs.base is array
    assert (dataset.inputs == array.T).all()
    assert dataset.columns == ("x0", "x1", "x2")
    assert (dataset.actions[0].name, dataset.actions[0].labels) == ("action", ("5", "6", "7"))
    assert (dataset.actions[0].action_index == np.arange(60) % 3).all()
    assert (dataset.episode == np.arange(60) // 20).all()


def test_array_accepts_table_options_and_is_not_modified():
    array = np.array([[1, 10], [2, 20], [3, np.inf], [4, 40], [5, 50], [6, 60]])
    original = array.copy()
    dataset = load_data(array, ColumnSpec(action=list("abbaba"), episode=list("pqpqpq"), lag={"x0": 1}))
    assert dataset.inputs.tolist() == [[5, 4, 6], [50, 40, 60], [3, 2, 4]]
    assert dataset.dropped_counts_by_column == {"x1": 1, "x0_lag1": 2}
    assert (array == original).all()


def test_action_array_defines_continuous_components():
    rng = np.random.default_rng(0)
    array, actions = rng.normal(size=(30, 2)).astype(np.float32), rng.normal(size=(30, 2))
    dataset = load_data(array, ColumnSpec(action=actions, cluster=np.arange(30) // 10))
    assert dataset.inputs.dtype == np.float64
    assert dataset.actions[0].names == ("action_0", "action_1")
    assert (dataset.actions[0].values == actions.T).all()
    assert dataset.cluster[-1] == dataset.episode[-1] == 2
    assert load_data(array, ColumnSpec(action=actions[:, :1])).actions[0].names == ("action",)
    assert load_data(pd.DataFrame(array), ColumnSpec(action=pd.Series(actions[:, 0]))).columns == ("0", "1")


def test_masked_values_are_missing():
    array = np.ma.masked_equal([[1.0], [9.0], [3.0]], 9)
    assert load_data(array, ColumnSpec(action=[0, 1, 1])).inputs.tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("data", "action", "message"),
    [
        (np.ones((5, 2)), np.arange(4), "'action' has 4 values, but 'x0' has 5"),
        (np.ones((5, 2, 2)), np.arange(5), r"must be \(decisions, features\)"),
        ({"x": [1, 2], "a": [0]}, "a", "'a' has 1 values"),
        ({"x": 1, "a": [0]}, "a", "one value for each row"),
        ({"x": [], "a": []}, "a", "no rows"),
        (42, "a", "Pass a path"),
    ],
)
def test_invalid_shape_raises(data, action, message):
    with pytest.raises(InputError, match=message):
        load_data(data, ColumnSpec(action=action))


def test_named_index_is_column_when_option_names_it():
    frame = pd.DataFrame({"day": [2, 2, 1, 1], "trial": [2, 1, 1, 2], "x": [1, 2, 3, 4], "a": list("lrrl")})
    indexed = frame.set_index(["day", "trial"])
    dataset = load_data(indexed, ColumnSpec(action="a", episode="day", order="trial"))
    assert (dataset.inputs.tolist(), dataset.episode.tolist()) == ([[2, 1, 3, 4]], [0, 0, 1, 1])
    dataset = load_data(indexed, ColumnSpec(action="a", where="day = 1"))
    assert (dataset.columns, dataset.inputs.tolist()) == (("x", "day"), [[3, 4], [1, 1]])
    assert "trial" in dataset.notes[0]
    assert load_data(indexed, ColumnSpec(action="a", features="trial,x")).columns == ("trial", "x")
    assert load_data(frame.set_index("a"), ColumnSpec(action="a")).actions[0].labels == ("l", "r")


def test_unnamed_index_is_not_a_feature():
    frame = pd.DataFrame({"x": [1, 2, 3], "a": [0, 1, 1]}, index=[7, 3, 5])
    for table in (frame, pa.Table.from_pandas(frame)):
        dataset = load_data(table, ColumnSpec(action="a"))
        assert (dataset.columns, dataset.inputs.tolist()) == (("x",), [[1, 2, 3]])


def test_series_with_different_row_order_than_frame_raises():
    frame = pd.DataFrame({"x": [1, 2, 3], "a": [0, 1, 1]})
    with pytest.raises(InputError, match="index"):
        load_data(frame[["x"]].iloc[::-1], ColumnSpec(action=frame.a))


RECORDS = [{"obs": {"speed": 0.5, "lane": "in"}, "a": 0}, {"obs": {"speed": 1.5, "lane": "out"}, "a": 1}]


@pytest.mark.parametrize(
    "convert_table",
    [
        list,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        lambda records: pa.Table.from_pylist(records).to_reader(),
        lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_nested_records_give_one_column_per_field(convert_table):
    dataset = load_data(convert_table(RECORDS), ColumnSpec(action="a"))
    assert (dataset.columns, dataset.inputs.tolist()) == (("obs.speed", "obs.lane=out"), [[0.5, 1.5], [0, 1]])


@pytest.mark.parametrize("convert_table", [lambda table: table, pl.from_arrow, pa.Table.to_pandas])
def test_arrow_types_are_converted(convert_table):
    table = pa.table(
        {
            "room": pa.array(["7", "3", None, "7"]).dictionary_encode(),
            "fee": pa.array(map(Decimal, ["1.50", "2.25", "3", "4"])),
            "wait": pa.array([1500, 500, 1, 2000], pa.duration("ms")),
            "small": pa.array([1, 200, 3, 255], pa.uint8()),
            "pos": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.float32(), 2)),
            "when": pa.array([30, 20, 0, 10], pa.timestamp("s", "UTC")),
            "a": [True, False, True, True],
        }
    )
    dataset = load_data(
        convert_table(pa.concat_tables([table[:1], table[1:]])), ColumnSpec(action="a", order="when")
    )
    assert get_inputs(dataset) == {
        "room=7": [1, 0, 1],
        "fee": [4, 2.25, 1.5],
        "wait": [2, 0.5, 1.5],
        "small": [255, 200, 1],
        "pos_0": [7, 3, 1],
        "pos_1": [8, 4, 2],
    }
    assert dataset.dropped_counts_by_column == {"room": 1}


def test_multiindex_column_names_are_joined():
    frame = pd.DataFrame({("eye", "x"): [1, 2], ("eye", "y"): [3, 4], ("a", ""): [0, 1]})
    assert load_data(frame, ColumnSpec(action="a")).columns == ("eye.x", "eye.y")


@pytest.mark.parametrize("index", [[2, 1, 0], [5, 6, 8]])
def test_series_with_different_indexes_raise(index):
    cue = pd.Series([0.5, 1.5, 2.5], index=[5, 6, 7] if index[0] == 5 else None)
    mismatched_series = pd.Series([0, 1, 1], index=index)
    for table, options in [
        ({"cue": cue, "choice": mismatched_series}, {"action": "choice"}),
        ({"obs": {"cue": cue}, "choice": mismatched_series}, {"action": "choice"}),
        ({"cue": cue}, {"action": mismatched_series}),
        ({"cue": cue}, {"action": np.array([0, 1, 1]), "episode": mismatched_series}),
        (cue.to_frame("cue"), {"action": mismatched_series}),
    ]:
        with pytest.raises(InputError, match="different pandas indexes"):
            load_data(table, ColumnSpec(**options))


def test_series_with_default_index_is_aligned_by_position():
    cue = pd.Series([0.5, 1.5, 2.5], index=[0, 4, 9])
    dataset = load_data({"cue": cue, "twice": cue**2}, ColumnSpec(action=pd.Series([0, 1, 1])))
    assert (dataset.inputs[0].tolist(), dataset.actions[0].action_index.tolist()) == (
        [0.5, 1.5, 2.5],
        [0, 1, 1],
    )


@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("label", ["NA", "null", "N/A"])
def test_missing_marker_in_typed_category_is_a_label(convert_frame, label):
    frame = pd.DataFrame({"region": pd.Categorical(["EU", label, None, label]), "choice": [0, 1, 1, 0]})
    dataset = load_data(convert_frame(frame), ColumnSpec(action="choice"))
    assert (dataset.columns, dataset.inputs.tolist()) == ((f"region={label}",), [[0, 1, 1]])
    assert dataset.dropped_counts_by_column == {"region": 1}
