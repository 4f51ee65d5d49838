"""Chunked loading, with the limits lowered so that a few thousand rows need several chunks."""

import gzip
import tempfile
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import polspace
from polspace import InputError
from polspace.data.chunked import ChunkedDataset
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
from polspace.io.streaming import spill
from polspace.parallel.executor import JobExecutor
from tests.io.loading import assert_chunked_load_equals_whole_load, set_chunk_limits
from tests.io.travel_log import ROW_COUNT, make_travel_log


@pytest.fixture
def small_chunk_limits(monkeypatch):
    set_chunk_limits(monkeypatch)


def convert_to_format(frame, directory, data_format):
    """Return `frame` in `data_format`: an in-memory table, a path, or a list of paths."""
    converters = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}
    if data_format in converters:
        return converters[data_format](frame)
    if data_format == "files":
        boundaries = [0, 100, 250, 2500, 2900, 3300, 3350, len(frame)]
        for index, (start, stop) in enumerate(pairwise(boundaries)):
            frame[start:stop].to_csv(directory / f"{index}.csv", index=False)
        return sorted(directory.glob("*.csv"))
    path = directory / f"log.{data_format}"
    if data_format == "parquet":
        frame.to_parquet(path, row_group_size=1000)
    elif data_format == "txt":
        text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
        path.write_text("A title\r\n\r\n" + text.replace("\r\np1;", "\r\n\r\np1;"), "utf-8-sig", newline="")
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "data_format", ["csv", "csv.gz", "txt", "parquet", "files", "pandas", "polars", "arrow"]
)
def test_chunked_load_equals_whole_load_for_every_format(data_format, tmp_path, small_chunk_limits):
    source = convert_to_format(make_travel_log(), tmp_path, data_format)
    assert_chunked_load_equals_whole_load(
        source,
        action="key",
        episode="day",
        cluster="subject",
        features="x,y,location,key_lag*",
        lag={"key": 2},
    )


@pytest.mark.parametrize(
    "options",
    [
        {"action": "force,choice", "features": "x,y"},
        {"action": "choice", "episode_end": "end", "lag": {"x": 40}, "features": "x,x_lag3"},
        {
            "action": "choice",
            "episode": "subject,day",
            "order": "t",
            "features": "x,location",
            "constant": False,
        },
        {"action": "choice", "episode": "day", "where": "day < 20 or day > 90", "features": "x"},
        {
            "action": "choice",
            "episode_end": "end",
            "where": "t > 3 and day not between 20 and 70",
            "features": "x",
        },
        {"action": "choice", "derive": {"z": "x * y"}, "features": "z,t", "categorical": "t", "missing": [5]},
        {
            "action": "choice",
            "features": "x",
            "per_action": {"price": {"bus": "bus", "car": "car"}},
            "available": {"bus": "has_bus"},
        },
    ],
)
def test_chunked_load_equals_whole_load_for_every_option(options, tmp_path, small_chunk_limits):
    assert_chunked_load_equals_whole_load(
        convert_to_format(make_travel_log(), tmp_path, "parquet"), **options
    )


@settings(max_examples=15)
# Episode 1 starts on a chunk's last row, so in that chunk `day` resembles an end flag.
@example(chunk_row_count=177, episode_length=1234, lag=1, seed=0)
@given(
    chunk_row_count=st.integers(150, 3000),
    episode_length=st.integers(2, 2500),
    lag=st.integers(1, 300),
    seed=st.integers(0, 99),
)
def test_chunk_boundaries_do_not_change_dataset(chunk_row_count, episode_length, lag, seed):
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_chunk_limits(monkeypatch, max_row_count=1000, chunk_row_count=chunk_row_count)
        lags = {"force": min(lag, episode_length // 2)}
        assert_chunked_load_equals_whole_load(
            make_travel_log(seed, 3000, episode_length),
            action="force",
            episode="day",
            features="x,y,f*_lag*",
            lag=lags,
        )


def test_array_chunks_share_memory_with_input(small_chunk_limits):
    inputs = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    assert_chunked_load_equals_whole_load(
        inputs, action=np.arange(ROW_COUNT) % 3, episode=np.arange(ROW_COUNT) // 50
    )
    with JobExecutor() as executor:
        chunked_dataset: ChunkedDataset = load_data(
            inputs, ColumnSpec(action=np.arange(ROW_COUNT) % 3), executor
        )
    assert np.shares_memory(chunked_dataset._chunks[3].select_rows(slice(10)).inputs, inputs)


@pytest.mark.parametrize(("action", "model_class"), [("choice", sm.MNLogit), ("force", sm.OLS)])
def test_likelihood_ratios_match_statsmodels_on_all_rows(action, model_class, tmp_path, small_chunk_limits):
    frame = make_travel_log().dropna()
    result = polspace.identify(
        convert_to_format(frame, tmp_path, "csv"), action=action, features="x,y,bus", test="wilks"
    )

    def compute_log_likelihood(names):
        model = model_class(frame[action], sm.add_constant(frame[names]))
        return (model.fit() if model_class is sm.OLS else model.fit(disp=0)).llf

    names = ["x", "y", "bus"]
    full_log_likelihood = compute_log_likelihood(names)
    expected = []
    for dropped_name in names:
        kept_names = [name for name in names if name != dropped_name]
        expected.append(2 * (full_log_likelihood - compute_log_likelihood(kept_names)))
    assert [feature.statistic for feature in result.features] == pytest.approx(expected, rel=1e-5, abs=1e-6)
    assert (result.decisions, result.log_likelihood) == (len(frame), pytest.approx(full_log_likelihood))


@pytest.mark.parametrize(
    "options",
    [
        {"action": "force,choice", "features": "x,y,location", "rule": "combinatorial"},
        {"action": "choice", "features": "x,y", "per_action": {"price": {"bus": "bus", "car": "car"}}},
    ],
)
def test_default_test_gives_same_result_when_chunked(options, tmp_path, monkeypatch):
    path = convert_to_format(make_travel_log(), tmp_path, "parquet")
    expected = polspace.identify(path, episode="day", **options)
    set_chunk_limits(monkeypatch, max_row_count=5000)
    actual = polspace.identify(path, episode="day", report=tmp_path / "report.html", **options)
    assert "nuisance terms used a sample" in actual.notes[-1]
    for name in ("used", "sets", "decisions", "episodes", "actions", "dropped_by"):
        assert getattr(actual, name) == getattr(expected, name)
    assert actual["y"].p_value == pytest.approx(expected["y"].p_value, rel=1e-3)
    for actual_weight, expected_weight in zip(actual.weights, expected.weights, strict=True):
        assert (actual_weight.weight, actual_weight.error) == pytest.approx(
            (expected_weight.weight, expected_weight.error), rel=1e-3, abs=1e-5
        )


def test_weak_feature_is_detected_on_all_rows_but_proxy_is_not(monkeypatch):
    set_chunk_limits(monkeypatch, max_row_count=20_000, chunk_row_count=50_000)
    x, weak, proxy_noise, action_noise = np.random.default_rng(0).normal(size=(4, 400_000))
    table = {
        "x": x,
        "weak": weak,
        "proxy": x**2 + proxy_noise,
        "force": x + 0.012 * weak + 0.02 * x**2 + action_noise,
    }
    assert polspace.identify(table, action="force", test="wilks").used == ["x", "weak", "proxy"]
    result = polspace.identify(table, action="force")
    assert result.used == ["x", "weak"]
    assert "it predicts the action, but" in result["proxy"].reason


def test_network_is_fitted_to_row_sample(small_chunk_limits):
    x, y, action_noise = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    result = polspace.identify({"x": x, "y": y, "force": x**2 + action_noise / 3}, action="force")
    assert (result.policy, result.used, result.decisions) == ("neural", ["x"], ROW_COUNT)
    assert "use a sample of 500 of the 6,000" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("transform_frame", "options", "message"),
    [
        (lambda frame: frame.sort_values("t"), {"episode": "day"}, "not sorted"),
        (lambda frame: frame.assign(day=frame.day % 50), {"episode": "day"}, "lie far apart"),
        (lambda frame: frame[::-1], {"episode": "day", "order": "t"}, "not sorted"),
        (lambda frame: frame, {"where": "x > avg(x) over ()"}, "other rows"),
        (
            lambda frame: frame.assign(x=frame.x.where(frame.day > 40)),
            {"features": None},
            "'x' holds another",
        ),
    ],
)
def test_unchunkable_log_is_loaded_whole_if_memory_allows(
    transform_frame, options, message, tmp_path, monkeypatch
):
    path = convert_to_format(
        transform_frame(make_travel_log()[["day", "t", "x", "choice"]]), tmp_path, "parquet"
    )
    options = {"action": "choice", "features": "x", "test": "wilks"} | options
    expected = polspace.identify(path, **options)
    set_chunk_limits(monkeypatch)
    actual = polspace.identify(path, **options)
    assert (actual.decisions, actual.episodes) == (expected.decisions, expected.episodes)
    assert actual["x"].statistic == pytest.approx(expected["x"].statistic, rel=1e-5)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    with pytest.raises(InputError, match=f"does not fit in memory.*{message}"):
        polspace.identify(path, **options)


def test_error_in_late_chunk_is_reported_and_scratch_files_are_removed(
    tmp_path, monkeypatch, small_chunk_limits
):
    (scratch_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch_directory))
    frame = make_travel_log()[["x", "choice"]].astype(str)
    frame.loc[5000, "x"] = "oops"
    with pytest.raises(InputError, match="data row 5001 has 'oops'"):
        polspace.identify(convert_to_format(frame, tmp_path, "csv"), action="choice")
    truncated_path = tmp_path / "truncated.csv.gz"
    truncated_path.write_bytes(gzip.compress(make_travel_log().to_csv().encode())[:-9000])
    with pytest.raises(InputError, match="Cannot read"):
        polspace.identify(truncated_path, action="choice", features="x")
    path = convert_to_format(make_travel_log(), tmp_path, "csv")
    assert polspace.identify(path, action="choice", features="x").used == ["x"]
    assert list(scratch_directory.iterdir()) == []


def test_log_is_loaded_whole_if_scratch_files_cannot_be_written(tmp_path, monkeypatch, small_chunk_limits):
    path = convert_to_format(make_travel_log(), tmp_path, "parquet")
    monkeypatch.setattr(spill, "uuid4", lambda: SimpleNamespace(hex="no/such/directory"))
    assert polspace.identify(path, action="choice", features="x").decisions == ROW_COUNT
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    with pytest.raises(InputError, match="Set TMPDIR"):
        polspace.identify(path, action="choice", features="x")


def test_thread_count_does_not_change_result():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(100_000, 6))
    action = (inputs[:, :3] + rng.gumbel(size=(100_000, 3))).argmax(axis=1)
    single_threaded = polspace.identify(inputs, action=action)
    with threadpool_limits(3):
        multithreaded = polspace.identify(inputs, action=action)
    assert multithreaded.used == single_threaded.used == ["x0", "x1", "x2"]
    assert [feature.statistic for feature in multithreaded.features] == pytest.approx(
        [feature.statistic for feature in single_threaded.features]
    )


def test_missing_marker_inferred_as_label_keeps_all_rows(small_chunk_limits):
    rng = np.random.default_rng(0)
    frame = make_travel_log().assign(
        region=[*rng.choice(["EU", "AS", "NA"], ROW_COUNT - 1000), *["EU"] * 999, "NA"]
    )
    with JobExecutor(1, None) as executor:
        dataset = load_data(frame, ColumnSpec(action="choice", features="x,region"), executor)
    assert (dataset.row_count, dataset.columns) == (ROW_COUNT, ("x", "region=EU", "region=NA"))


@pytest.mark.parametrize("episode_length", [37, 666, 1500])
def test_end_flag_as_episode_id_raises_when_chunked(episode_length, small_chunk_limits):
    frame = make_travel_log(episode_length=episode_length)
    with JobExecutor(1) as executor, pytest.raises(InputError, match="`episode_end='end'`"):
        load_data(frame, ColumnSpec(action="choice", episode="end", features="x"), executor)
