"""NumPy, MATLAB and HDF5 files, which hold named arrays of any shapes."""

import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.lib import format as npy_format

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from polspace.io.readers.registry import open_file
from tests.io.loading import get_inputs, load_table
from tests.io.readers.file_writers import ARRAY_WRITERS, save_hdf5
from tests.support.matlab73 import save_matlab73

SCIPY_SAMPLES = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
RNG = np.random.default_rng(0)
OBSERVATIONS, CHOICES = RNG.normal(size=(40, 3)), RNG.integers(2, size=40)
TABLE = {"obs": OBSERVATIONS, "choice": CHOICES}


@pytest.fixture(params=ARRAY_WRITERS)
def save_arrays(request, tmp_path):
    def save_file(arrays):
        ARRAY_WRITERS[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return save_file


@pytest.fixture(params=["5", "7.3"])
def save_matlab(request, tmp_path):
    def convert_for_scipy(value):
        if isinstance(value, dict):
            return {name: convert_for_scipy(child) for name, child in value.items()}
        if isinstance(value, tuple):
            rows = [tuple(map(convert_for_scipy, record.values())) for record in value]
            return np.array(rows, dtype=[(name, object) for name in value[0]])
        if isinstance(value, list):
            return np.fromiter(map(convert_for_scipy, value), dtype=object)
        return np.empty((0, 0)) if value is None else value

    def save_file(variables):
        if request.param == "5":
            scipy.io.savemat(tmp_path / "log.mat", convert_for_scipy(variables), do_compression=True)
        else:
            save_matlab73(tmp_path / "log.mat", variables)
        return tmp_path / "log.mat"

    return save_file


def assert_matches_table(dataset: Dataset, name="obs"):
    assert get_inputs(dataset) == {f"{name}_{index}": OBSERVATIONS[:, index].tolist() for index in range(3)}
    assert dataset.actions[0].action_index.tolist() == CHOICES.tolist()


@pytest.mark.parametrize("choice_shape", [(40,), (40, 1), (1, 40)])
@pytest.mark.parametrize("observations", [OBSERVATIONS, OBSERVATIONS.T, OBSERVATIONS.astype(">f8")])
def test_vectors_and_matrices_are_columns_in_either_orientation(save_arrays, observations, choice_shape):
    path = save_arrays({"obs": observations, "choice": CHOICES.reshape(choice_shape)})
    assert_matches_table(load_table(path))


def test_scalars_and_short_arrays_are_excluded_with_note(save_arrays):
    path = save_arrays(TABLE | {"day_length": np.array([15, 25]), "rat": 7, "version": "one"})
    dataset = load_table(path)
    assert_matches_table(dataset)
    assert "left out day_length, rat, version" in " ".join(dataset.notes)
    assert list(load_table(path, by="rat")) == ["7"]
    assert_matches_table(load_table(path, ignore="rat"))
    with pytest.raises(InputError, match=r"'day_length' has shape \(2,\), but the action has 40 rows"):
        load_table(path, episode="day_length")


@pytest.mark.parametrize("length", [39, 41, 80])
def test_array_of_similar_length_raises_unless_excluded(save_arrays, length):
    path = save_arrays(TABLE | {"cue": np.arange(length)})
    for options in ({}, {"features": "*"}, {"features": "obs", "where": "cue > 3"}):
        with pytest.raises(InputError, match=rf"'cue' has shape \({length},\), but the action has 40 rows"):
            load_table(path, **options)
    assert_matches_table(load_table(path, ignore="cue"))
    assert_matches_table(load_table(path, features="obs"))


def test_image_array_raises_unless_ignored(save_arrays):
    path = save_arrays(TABLE | {"frame": np.zeros((40, 110, 110), np.uint8)})
    with pytest.raises(InputError, match="12,100 values, and the limit"):
        load_table(path)
    assert_matches_table(load_table(path, ignore="frame"))


def test_truncated_file_raises_single_line_error(save_arrays):
    path = save_arrays(TABLE)
    content = path.read_bytes()
    for length in (3, 140, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"\ACannot read .*log[^\n]*\Z"):
            load_table(path)


def test_imitation_rollout_drops_only_final_observations(tmp_path):
    episodes = np.split(OBSERVATIONS, [12, 30])
    np.savez(
        tmp_path / "rollout.npz",
        obs=np.concatenate([[*episode, [99, 99, 99]] for episode in episodes]),
        acts=CHOICES,
        infos=np.array([{}] * 40),
        terminal=[True] * 3,
        indices=[12, 30],
    )
    dataset = load_data(tmp_path / "rollout.npz", ColumnSpec(action="acts"))
    assert_matches_table(dataset)
    assert np.bincount(dataset.episode).tolist() == [12, 18, 10]


class CreatesFileWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_arrays_are_never_loaded(tmp_path):
    payload = CreatesFileWhenUnpickled(tmp_path / "unpickled")
    np.savez(tmp_path / "dict.npz", D={"y": CHOICES, "name": payload})
    np.save(tmp_path / "dict.npy", {"y": CHOICES, "name": payload})
    for name in ("dict.npz", "dict.npy"):
        with pytest.raises(InputError, match=r"pickled.*\.item\(\).*np\.savez"):
            load_data(tmp_path / name, ColumnSpec(action="y"))
    np.savez(tmp_path / "column.npz", **TABLE, side=np.array([payload] * 40))
    with pytest.raises(InputError, match=r"'side' holds pickled.*astype\(str\).*`ignore='side'`"):
        load_table(tmp_path / "column.npz")
    assert_matches_table(load_table(tmp_path / "column.npz", ignore="side"))
    assert not payload.path.exists()


def test_matrix_and_record_arrays_load_as_tables(tmp_path):
    np.save(tmp_path / "matrix.npy", np.column_stack([OBSERVATIONS, CHOICES]))
    dataset = load_data(tmp_path / "matrix.npy", ColumnSpec(action="x3", features="x0,x1,x2"))
    assert (dataset.inputs.tolist(), dataset.actions[0].action_index.tolist()) == (
        OBSERVATIONS.T.tolist(),
        CHOICES.tolist(),
    )
    records = np.array([*zip(OBSERVATIONS, CHOICES, strict=True)], [("obs", float, 3), ("choice", int)])
    np.save(tmp_path / "records.npy", records)
    np.savez(tmp_path / "records.npz", trials=records, other=np.arange(40))
    save_hdf5(tmp_path / "records.h5", {"session/trials": records, "session/other": np.arange(40)})
    for name in ("records.npy", "records.npz", "records.h5"):
        assert_matches_table(load_table(tmp_path / name))


def test_declared_sizes_are_checked_before_loading(tmp_path):
    row_count = 2 * 10**9
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("choice", (row_count,), "f8", chunks=True)
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive, archive.open("choice.npy", "w") as file:
        npy_format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (row_count,)}
        )
    for name in ("large.h5", "large.npz"):
        with pytest.raises(InputError, match=r"16\.0 GB, and the limit is 8 GB"):
            load_table(tmp_path / name)


def test_d4rl_file_loads_with_end_flags(tmp_path):
    save_hdf5(
        tmp_path / "hopper.hdf5",
        {
            "observations": OBSERVATIONS,
            "actions": CHOICES,
            "terminals": np.arange(40) == 9,
            "timeouts": np.arange(40) == 29,
            "infos/qpos": OBSERVATIONS[:, :2] ** 2,
            "metadata/algorithm": "SAC",
            "metadata/policy/fc0/weight": np.ones((256, 3)),
        },
    )
    options = {"action": "actions", "episode_end": "terminals,timeouts"}
    dataset = load_data(tmp_path / "hopper.hdf5", ColumnSpec(**options, features="observations"))
    assert_matches_table(dataset, "observations")
    assert np.bincount(dataset.episode).tolist() == [10, 20, 10]
    dataset = load_data(tmp_path / "hopper.hdf5", ColumnSpec(**options, features="infos.qpos"))
    assert dataset.columns == ("infos.qpos_0", "infos.qpos_1")


def test_groups_with_the_same_action_are_not_joined(tmp_path):
    arrays = {f"{group}/{name}": values for group in ("ann", "bob") for name, values in TABLE.items()}
    save_hdf5(tmp_path / "log.h5", arrays)
    with pytest.raises(InputError, match=r"several tables.*ann, bob.*`action='ann\.choice'`"):
        load_table(tmp_path / "log.h5")
    assert_matches_table(load_data(tmp_path / "log.h5", ColumnSpec(action="bob.choice")), "bob.obs")


def test_hdf5_enumerations_and_strings_are_labels(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.create_dataset("choice", data=[5, 2, 5], dtype=h5py.enum_dtype({"go": 5, "stop": 2}))
        file["fixed"] = np.array([b"a", "é".encode(), b"a"])
        file["variable"] = ["x", "x", "ü"]
    dataset = load_table(tmp_path / "log.h5", features="*")
    assert get_inputs(dataset) == {"fixed=é": [0, 1, 0], "variable=ü": [0, 0, 1]}
    assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
        ("go", "stop"),
        [0, 1, 0],
    )


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_data_in_another_file_is_not_read(tmp_path, kind):
    save_hdf5(tmp_path / "other.h5", {"cue": np.arange(40.0)})
    save_hdf5(tmp_path / "log.h5", TABLE)
    with h5py.File(tmp_path / "log.h5", "a") as file:
        file["cycle/root"] = file["/"]
        if kind == "link":
            file["cue"] = h5py.ExternalLink(tmp_path / "other.h5", "cue")
        elif kind == "storage":
            file.create_dataset("cue", (40,), "f8", external=[(tmp_path / "other.h5", 0, 320)])
        else:
            layout = h5py.VirtualLayout((40,), "f8")
            layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "cue", (40,))
            file.create_virtual_dataset("cue", layout)
        file["alias"] = h5py.SoftLink("/cue")
    with pytest.raises(InputError, match="'cue' is stored in another file"):
        load_table(tmp_path / "log.h5")
    assert_matches_table(load_table(tmp_path / "log.h5", ignore="cue"))


def test_pandas_hdf_store_raises_with_read_hdf_hint(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["trials/block0_values"] = OBSERVATIONS
        file["trials"].attrs["pandas_type"] = np.bytes_("frame")
    with pytest.raises(InputError, match=r"saved by pandas.*read_hdf"):
        load_table(tmp_path / "log.h5")


def test_matlab_structs_give_nested_names(save_matlab):
    path = save_matlab({"data": {"choice": CHOICES, "stimulus": {"obs": OBSERVATIONS}}})
    assert_matches_table(load_table(path), "stimulus.obs")
    assert_matches_table(load_data(path, ColumnSpec(action="data.choice")), "data.stimulus.obs")


def test_matlab_struct_arrays_and_cells_have_one_row_per_element(save_matlab):
    sides, cues = ["left", "droité", None, "left"], [0.5, 1.5, 2.5, None]
    positions = [np.array([index, -index], float) for index in range(4)]
    columns = {"cue": cues, "position": positions, "choice": sides}
    trials = tuple(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    for variables in (columns, {"trials": trials}, {"trials": list(trials)}):
        dataset = load_table(save_matlab(variables), features="*")
        assert get_inputs(dataset) == {"cue": [0.5, 1.5], "position_0": [0, 1], "position_1": [0, -1]}
        assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
            ("droité", "left"),
            [1, 0],
        )


def test_matlab_struct_per_session_raises(save_matlab):
    with pytest.raises(InputError, match="one for each session"):
        load_table(save_matlab({"sessions": (TABLE, TABLE)}))


def test_matlab_table_raises_with_export_hint(tmp_path):
    save_matlab73(tmp_path / "log.mat", {"trials": np.ones(6, np.uint32)})
    with h5py.File(tmp_path / "log.mat", "a") as file:
        file["trials"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
    with pytest.raises(InputError, match=r"'trials' is a MATLAB table object.*writetable"):
        load_table(tmp_path / "log.mat")


def test_files_written_by_matlab_are_read():
    def read_column(file_name, name):
        return open_file(SCIPY_SAMPLES / f"{file_name}.mat").read_columns([name], ())[name].tolist()

    for file_name in (
        "testdouble_4.2c_SOL2",
        "testdouble_6.1_SOL2",
        "testdouble_7.4_GLNX86",
        "testhdf5_7.4_GLNX86",
    ):
        assert read_column(file_name, "testdouble") == pytest.approx(np.arange(9) * np.pi / 4)
    assert read_column("teststringarray_7.4_GLNX86", "teststringarray") == ["one  ", "two  ", "three"]
    assert read_column("teststructarr_7.4_GLNX86", "one") == [1, "number 1"]
    with pytest.raises(InputError, match=r"MATLAB string object.*cellstr"):
        open_file(SCIPY_SAMPLES / "testmatlabstring_7_WIN64.mat")
    with pytest.raises(InputError, match="Cannot read"):
        open_file(SCIPY_SAMPLES / "corrupted_zlib_data.mat")


@pytest.mark.parametrize(
    ("name", "module"),
    [("log.h5", "h5py"), ("log.dta", "pyreadstat"), ("log.RData", "rdata"), ("log.feather", "pyarrow")],
)
def test_missing_dependency_raises_with_pip_command(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(b"content")
    with pytest.raises(InputError, match=f"needs {module}. Run pip install {module}"):
        load_table(tmp_path / name)


def test_multidimensional_action_loads_in_either_orientation(save_arrays):
    actions = OBSERVATIONS[:, :2] ** 3
    bounds = {"low": -np.ones(2), "high": np.ones(2)}
    for arrays in (
        {"obs": OBSERVATIONS, "force": actions, **bounds},
        {"obs": OBSERVATIONS.T, "force": actions.T},
    ):
        dataset = load_data(save_arrays(arrays), ColumnSpec(action="force", features="obs"))
        assert dataset.actions[0].values.tolist() == actions.T.tolist()
