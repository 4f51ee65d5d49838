"""One random table gives one result in every supported format.

The table has nulls, names that differ only in case, float32, categories and durations. Where a format
cannot hold one of these, it is saved as that format's users would save it.
"""

import json
from functools import cache

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import scipy.io

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
from tests.io.readers.file_writers import write_arrow_stream
from tests.support.matlab73 import save_matlab73
from tests.support.r_objects import create_r_object, save_r_data_frame

ROW_COUNT = 150
SIDES = ["left", "right", "über"]
OPTIONS = {"action": "c", "episode": "day", "where": "coh <= 0.1", "lag": {"C": 1}, "features": "*"}


@cache
def make_frame(seed):
    rng = np.random.default_rng(seed)
    cue = rng.normal(size=ROW_COUNT).round(6)
    frame = pd.DataFrame(
        {
            "day": np.sort(rng.integers(5, size=ROW_COUNT)),
            "C": cue,
            "coh": rng.choice([0.05, 0.1, 0.2], ROW_COUNT).astype(np.float32),
            "count": pd.array(rng.integers(-50, 50, ROW_COUNT), "Int64"),
            "side": pd.Categorical(rng.choice(SIDES, ROW_COUNT), SIDES),
            "room": pd.Categorical(rng.choice([3, 7, 20], ROW_COUNT)),
            "wait": pd.to_timedelta(rng.integers(1, 800_000, ROW_COUNT) * 125, "ms"),
            "c": np.where(3 * cue + rng.logistic(size=ROW_COUNT) > 0, "go", "stop"),
        }
    )
    for name in frame.columns[1:]:
        frame[name] = frame[name].mask(
            rng.random(ROW_COUNT) < 0.02 + (frame.index == rng.integers(ROW_COUNT))
        )
    return frame


def convert_to_plain(frame):
    """Convert durations to seconds, nullable integers to floats, and missing text to empty strings."""
    return frame.assign(
        wait=frame.wait.dt.total_seconds(),
        count=frame["count"].astype(float),
        room=frame.room.astype(float),
        side=frame.side.astype(object).fillna(""),
        c=frame.c.fillna(""),
    )


def convert_to_arrays(frame, text_type=str):
    plain_frame = convert_to_plain(frame)
    return {
        name: plain_frame[name].to_numpy(text_type if name in ("side", "c") else None) for name in plain_frame
    }


def convert_to_records(frame):
    plain_frame = convert_to_plain(frame).assign(
        coh=frame.coh.astype(str).astype(float), side=frame.side, c=frame.c
    )
    return [
        {name: None if pd.isna(cell) else cell for name, cell in row.items()}
        for row in plain_frame.to_dict("records")
    ]


def write_delimited(frame, path):
    separator = "\t" if path.suffix == ".tsv" else ","
    convert_to_plain(frame).to_csv(
        path, index=False, sep=separator, encoding="utf-16" if "16" in path.name else None
    )


def write_json_lines(frame, path):
    path.write_text("\n".join(map(json.dumps, convert_to_records(frame))))


def write_record_array(frame, path):
    arrays = convert_to_arrays(frame)
    np.save(path, np.rec.fromarrays(arrays.values(), names=list(arrays)))


def write_hdf5(frame, path):
    with h5py.File(path, "w") as file:
        file.create_group("session").update(convert_to_arrays(frame, h5py.string_dtype()))


def write_matlab73(frame, path):
    arrays = convert_to_arrays(frame)
    save_matlab73(
        path, arrays | {name: [cell or None for cell in arrays[name].tolist()] for name in ("side", "c")}
    )


def write_stata(frame, path):
    labelled_frame = convert_to_plain(frame).assign(
        side=frame.side, room=frame.room.cat.rename_categories(str)
    )
    labelled_frame.to_stata(path, write_index=False, version=118)


def write_spss(frame, path):
    """SPSS names ignore case, and it has no float32. Missing sides get a user-missing code."""
    plain_frame = convert_to_plain(frame).assign(
        side=frame.side.cat.codes, coh=frame.coh.astype(str).astype(float)
    )
    labels = {"side": dict(enumerate(SIDES)) | {-1: "no answer"}, "room": {3: "3", 7: "7", 20: "20"}}
    pyreadstat.write_sav(
        plain_frame.rename(columns={"C": "cue"}),
        path,
        compress=path.suffix == ".zsav",
        variable_value_labels=labels,
        missing_ranges={"side": [-1]},
        variable_format={"wait": "TIME12.3"},
    )


def write_spss_portable(frame, path):
    """The portable format is also limited to ASCII, so it holds codes."""
    plain_frame = convert_to_plain(frame).assign(coh=frame.coh.astype(str).astype(float))
    plain_frame["side"] = frame.side.cat.codes.replace(-1, np.nan)
    pyreadstat.write_por(plain_frame.rename(columns={"C": "cue"}).rename(columns=str.upper), path)


def write_r(frame, path):
    """R has no float32. Durations are a difftime in minutes."""

    def create_factor(column):
        codes = np.ma.masked_equal(column.cat.codes.to_numpy(np.int32) + 1, 0)
        return create_r_object(codes, levels=np.array(column.cat.categories, str), class_="factor")

    columns = {
        "day": create_r_object(frame.day),
        "C": create_r_object(frame.C),
        "coh": create_r_object(frame.coh.astype(str).astype(float)),
        "count": create_r_object(
            np.ma.array(frame["count"].fillna(0).to_numpy(np.int32), mask=frame["count"].isna())
        ),
        "side": create_factor(frame.side),
        "room": create_factor(frame.room),
        "wait": create_r_object(frame.wait.dt.total_seconds() / 60, class_="difftime", units="mins"),
        "c": create_r_object(frame.c.to_numpy(object, na_value=None)),
    }
    save_r_data_frame(path, columns, len(frame))


UNTYPED_WRITERS = {
    "log.csv": write_delimited,
    "log.tsv": write_delimited,
    "log.csv.gz": write_delimited,
    "utf16.csv": write_delimited,
    "log.jsonl": write_json_lines,
    "log.json": lambda frame, path: path.write_text(json.dumps(convert_to_records(frame))),
    "log.xlsx": lambda frame, path: pd.DataFrame(convert_to_records(frame)).to_excel(path, index=False),
    "log.npz": lambda frame, path: np.savez(path, **convert_to_arrays(frame)),
    "log.npy": write_record_array,
    "log.h5": write_hdf5,
    "log.mat": lambda frame, path: scipy.io.savemat(path, {"data": convert_to_arrays(frame, object)}),
    "log73.mat": write_matlab73,
    "log.por": write_spss_portable,
}
TYPED_WRITERS = {
    "pandas.parquet": pd.DataFrame.to_parquet,
    "polars.parquet": lambda frame, path: convert_to_polars(frame).write_parquet(path),
    "log.feather": pd.DataFrame.to_feather,
    "polars.arrow": lambda frame, path: convert_to_polars(frame).write_ipc(path),
    "stream.arrows": write_arrow_stream,
    "log.dta": write_stata,
    "log.sav": write_spss,
    "log.zsav": write_spss,
    "log.rds": write_r,
    "log.rda": write_r,
}


def convert_to_polars(frame):
    return pl.from_pandas(frame.assign(room=frame.room.cat.rename_categories(str)))


CONVERTERS = {
    "pandas": lambda frame: frame,
    "series": dict,
    "polars": convert_to_polars,
    "arrow": pa.Table.from_pandas,
    "arrays": convert_to_arrays,
    "records": convert_to_records,
}
FORMATS = [*UNTYPED_WRITERS, *TYPED_WRITERS, *CONVERTERS]


def prepare_input(name, frame, directory):
    """Return the table in a format, its options, and a map from its column names to the original ones."""
    options, original_names = dict(OPTIONS), {}
    if name in CONVERTERS:
        table = CONVERTERS[name](frame)
    else:
        (UNTYPED_WRITERS | TYPED_WRITERS)[name](frame, table := directory / name)
    if name in UNTYPED_WRITERS or name in ("arrays", "records"):
        options["categorical"] = "room"
    if name == "utf16.csv":
        options["encoding"] = "utf-16"
    if name.endswith(("sav", "por")):
        options["lag"], original_names = {"cue": 1}, {"cue": "C", "cue_lag1": "C_lag1"}
    if name.endswith("por"):
        options |= {"categorical": "room,side", "features": "cue,coh,count,side,room,wait,cue_lag1"}
        original_names |= {"side=1": "side=right", "side=2": "side=über"}
    return table, options, original_names


def compute_expected_inputs(frame):
    """Return the encoded inputs, the actions and the episode indices, computed with pandas alone."""
    rows = frame.assign(C_lag1=frame.groupby("day").C.shift(), wait=frame.wait.dt.total_seconds())
    rows = rows[rows.coh <= np.float32(0.1)].dropna()
    inputs = pd.get_dummies(rows.drop(columns=["day", "c"]), prefix_sep="=", drop_first=True).astype(float)
    return inputs, rows.c, rows.day.factorize()[0]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_dataset_computed_with_pandas(tmp_path, name, seed):
    frame = make_frame(seed)
    table, options, original_names = prepare_input(name, frame, tmp_path)
    dataset = load_data(table, ColumnSpec(**options))
    expected_inputs, expected_actions, expected_episodes = compute_expected_inputs(frame)
    inputs = pd.DataFrame(dataset.inputs.T, columns=dataset.columns).rename(columns=original_names)
    pd.testing.assert_frame_equal(inputs, expected_inputs.reset_index(drop=True), check_like=True, rtol=1e-7)
    assert [
        dataset.actions[0].labels[index] for index in dataset.actions[0].action_index
    ] == expected_actions.tolist()
    assert dataset.episode.tolist() == expected_episodes.tolist()


@cache
def identify_reference():
    return polspace.identify(make_frame(0), **OPTIONS, policy="softmax")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_same_identification(tmp_path, name):
    table, options, original_names = prepare_input(name, make_frame(0), tmp_path)
    result, expected = polspace.identify(table, **options, policy="softmax"), identify_reference()
    assert [original_names.get(feature, feature) for feature in result.used] == list(expected.used) == ["C"]
    statistics = {
        original_names.get(feature.name, feature.name): feature.statistic for feature in result.features
    }
    assert statistics == pytest.approx(
        {feature.name: feature.statistic for feature in expected.features}, abs=1e-4
    )
