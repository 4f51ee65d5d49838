"""`lag_over`: whether lags read the rows that `where` removes. The reference is the filtered table."""

import numpy as np
import pandas as pd
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from polspace.parallel.executor import JobExecutor
from tests.io.loading import concatenate_all_chunks, set_chunk_limits

CHOICE_FILTER = "screen = 'choice'"


def make_screens(row_count=600):
    rng = np.random.default_rng(0)
    is_choice = (np.arange(row_count) % 2 == 0) & (rng.random(row_count) < 0.8)
    return pd.DataFrame(
        {
            "person": np.arange(row_count) // 150,
            "screen": np.where(is_choice, "choice", "feedback"),
            "cue": np.where(is_choice, rng.normal(size=row_count).round(2), np.nan),
            "response": rng.choice(["f", "j"], row_count),
        }
    )


def load_screens(data, executor=None, **options) -> Dataset:
    defaults = {"action": "response", "lag": {"response": 2}, "features": "cue,response_lag*"}
    return load_data(data, ColumnSpec(**defaults | options), executor)


def assert_same_decisions(actual: Dataset, expected: Dataset):
    assert actual.columns == expected.columns
    assert np.array_equal(actual.inputs, expected.inputs)
    assert np.array_equal(actual.actions[0].action_index, expected.actions[0].action_index)
    assert np.array_equal(actual.episode, expected.episode)


def test_default_raises_if_lags_read_removed_rows():
    with pytest.raises(InputError, match=r"100% of the lagged values .*`lag_over='kept'`.*`lag_over='all'`"):
        load_screens(make_screens(), where=CHOICE_FILTER)


def test_lag_over_all_reads_removed_rows():
    frame = make_screens()
    expected = (frame.response.shift() == "j")[frame.screen == "choice"].loc[2:]
    assert load_screens(frame, where=CHOICE_FILTER, lag_over="all").inputs[1].tolist() == expected.tolist()


@pytest.mark.parametrize("where", ["person > 1", "response_lag1 = 'f'", "coalesce(cue, 0) < 1"])
def test_default_accepts_filters_that_remove_few_lag_sources(where):
    frame = make_screens()
    assert_same_decisions(load_screens(frame, where=where), load_screens(frame, where=where, lag_over="all"))


@pytest.mark.parametrize(
    ("options", "reference_options"),
    [
        ({"where": CHOICE_FILTER}, {}),
        ({"where": "is_choice_screen", "derive": {"is_choice_screen": CHOICE_FILTER}}, {}),
        ({"where": [CHOICE_FILTER, "response_lag1 = 'f'"]}, {"where": "response_lag1 = 'f'"}),
        ({"where": f"RESPONSE_LAG1 = 'f' AND {CHOICE_FILTER}"}, {"where": "response_lag1 = 'f'"}),
        (
            {"where": [CHOICE_FILTER, "same"], "derive": {"same": "response_lag1 = response_lag2"}},
            {"where": "response_lag1 = response_lag2"},
        ),
    ],
)
def test_lag_over_kept_equals_filtered_table(options, reference_options):
    frame = make_screens()
    assert_same_decisions(
        load_screens(frame, episode="person", lag_over="kept", **options),
        load_screens(frame[frame.screen == "choice"], episode="person", **reference_options),
    )


def test_lag_over_kept_stays_within_subject():
    frame = make_screens()
    actual = load_screens(frame, by="person", where=CHOICE_FILTER, lag_over="kept")
    for person, rows in frame[frame.screen == "choice"].groupby("person"):
        assert_same_decisions(actual[str(person)], load_screens(rows))


def test_lag_over_kept_counts_decisions_of_long_table():
    rng, wide_frame = np.random.default_rng(1), make_screens().reset_index()
    frame = wide_frame.merge(pd.DataFrame({"key": ["f", "j", "k"]}), how="cross")
    frame = frame.assign(response=frame.response == frame.key, cue=rng.normal(size=len(frame)))
    options = {"long": "index,key", "lag": {"response": 1, "cue": 1}, "features": "cue_lag1,response_lag1"}
    where = f"{CHOICE_FILTER} AND key <> 'k'"
    with pytest.raises(InputError, match="lag_over"):
        load_screens(frame, where=where, **options)
    actual = load_screens(frame, where=where, lag_over="kept", **options)
    expected = load_screens(frame.query("screen == 'choice' and key != 'k'"), **options)
    assert_same_decisions(actual, expected)
    assert np.array_equal(actual.actions[0].values, expected.actions[0].values)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_lag_over_kept_crosses_chunk_boundaries(tmp_path, monkeypatch, suffix):
    frame, path = make_screens(6000), tmp_path / f"log.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    expected = load_screens(frame[frame.screen == "choice"])
    set_chunk_limits(monkeypatch)
    with JobExecutor(1, None) as executor:
        chunked_dataset = load_screens(path, executor, where=CHOICE_FILTER, lag_over="kept")
        assert_same_decisions(concatenate_all_chunks(chunked_dataset), expected)
        with pytest.raises(InputError, match="lag_over"):
            load_screens(path, executor, where=CHOICE_FILTER)


def test_lag_over_kept_crosses_removed_range_longer_than_chunk(monkeypatch):
    frame = make_screens(6000)
    frame.loc[2000:4000, "screen"] = "pause"
    expected = load_screens(frame[frame.screen == "choice"])
    set_chunk_limits(monkeypatch)
    with JobExecutor(1, None) as executor:
        assert_same_decisions(load_screens(frame, executor, where=CHOICE_FILTER, lag_over="kept"), expected)
