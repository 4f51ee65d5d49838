"""Detection of duplicated rows, and logs whose decisions recur legitimately."""

import numpy as np
import pandas as pd
import pytest

from polspace.data.chunked import ChunkedDataset
from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.io.pipeline import load_data
from polspace.parallel.executor import JobExecutor
from tests.io.loading import set_chunk_limits

DUPLICATE_MESSAGE = "The same decisions appear twice"


def make_trials(rng, row_count=300, length=30):
    cue, noise = rng.normal(size=(2, row_count))
    action = (1.5 * cue + rng.logistic(size=row_count) > 0).astype(int)
    return pd.DataFrame({"run": np.arange(row_count) // length, "cue": cue, "noise": noise, "action": action})


def make_factorial_trials(rng):
    frame = make_trials(rng).assign(cue=rng.integers(2, size=300), noise=rng.choice(["a", "b", "c"], 300))
    return frame.assign(action=np.where(2 * frame.cue - 1 + rng.logistic(size=300) > 0, "left", "right"))


def make_control_log(rng):
    state = np.zeros((300, 2))
    for step in range(1, 300):
        state[step] = 0.95 * state[step - 1] + 0.3 * rng.normal(size=2)
    action = state[:, 0] + 0.5 * rng.normal(size=300)
    return make_trials(rng).assign(cue=state[:, 0], noise=state[:, 1], action=action)


def make_shared_stimulus_log(rng, subject_count=12, length=80, slope=2.0, is_linear=True):
    cue, noise = np.tile(rng.normal(size=(2, length)), subject_count)
    signal = cue if is_linear else np.sign(cue * noise)
    action = (slope * signal + rng.logistic(size=len(cue)) > 0).astype(int)
    return pd.DataFrame({"run": np.arange(len(cue)) // length, "cue": cue, "noise": noise, "action": action})


def make_gridworld_log(rng, epsilon, size=12, has_fixed_start=False):
    rows, prefers_row = [], rng.random((size, size)) < 0.5
    for run in range(60):
        x, y = (size - 1, size - 1) if has_fixed_start else rng.integers(1, size, 2)
        while x or y:
            action = int(x == 0 or (y > 0 and prefers_row[x, y]))
            action = rng.integers(4) if rng.random() < epsilon else action
            rows.append((run, x, y, action))
            x, y = np.clip(np.add((x, y), [(-1, 0), (0, -1), (1, 0), (0, 1)][action]), 0, size - 1)
    return pd.DataFrame(rows, columns=["run", "x", "y", "action"])


def make_deterministic_log(rng, start_count, is_continuous=False):
    """Simulate a nonlinear pendulum controller whose episodes begin in one of `start_count` states."""
    angle, speed = rng.uniform(-2, 2, (start_count, 2))[rng.integers(start_count, size=20)].T
    steps = []
    for _ in range(60):
        torque = np.tanh(3 * np.sin(3 * angle) * speed - angle)
        torque = torque if is_continuous else np.sign(torque)
        steps.append(pd.DataFrame({"run": range(20), "angle": angle, "speed": speed, "action": torque}))
        speed = 0.95 * speed + 0.3 * (torque - np.sin(angle))
        angle = angle + 0.3 * speed
    return pd.concat(steps).sort_values("run", kind="stable")


def make_double_pass_log(rng, slope):
    frame = make_shared_stimulus_log(rng, 2, 150, slope)
    return frame.iloc[rng.permutation(300)].assign(run=0)


def shift_run_ids(frame):
    return frame.assign(run=frame.run + 1000)


ORIGINAL_LOGS = {"trials": make_trials, "factorial": make_factorial_trials, "control": make_control_log}
DUPLICATIONS = {
    "appended": lambda frame: pd.concat([frame, frame]),
    "renumbered": lambda frame: pd.concat([frame, shift_run_ids(frame)]),
    "five times": lambda frame: pd.concat(
        [frame.assign(run=frame.run + 100 * copy_index) for copy_index in range(5)]
    ),
    "cumulative": lambda frame: pd.concat(
        [frame[: 60 * copy_index].assign(run=frame.run + 100 * copy_index) for copy_index in range(1, 6)]
    ),
    "rounded": lambda frame: pd.concat([frame, shift_run_ids(frame).round(2)]),
    "overlapping": lambda frame: pd.concat([frame[:210], shift_run_ids(frame[90:])]),
    "partial": lambda frame: pd.concat([frame, shift_run_ids(frame[60:180])]),
    "sorted": lambda frame: pd.concat([frame, frame]).sort_index(),
}
RECURRING_LOGS = {
    **ORIGINAL_LOGS,
    "greedy grid": lambda rng: make_gridworld_log(rng, 0),
    "noisy grid": lambda rng: make_gridworld_log(rng, 0.2),
    "greedy grid, fixed start": lambda rng: make_gridworld_log(rng, 0, has_fixed_start=True),
    "nearly greedy grid, fixed start": lambda rng: make_gridworld_log(rng, 0.02, 20, has_fixed_start=True),
    "deterministic, one start": lambda rng: make_deterministic_log(rng, 1),
    "deterministic, three starts": lambda rng: make_deterministic_log(rng, 3),
    "deterministic, ten starts": lambda rng: make_deterministic_log(rng, 10, is_continuous=True),
    "deterministic, new starts": lambda rng: make_deterministic_log(rng, 10**6, is_continuous=True).round(2),
    "shared list": make_shared_stimulus_log,
    "shared list, two subjects": lambda rng: make_shared_stimulus_log(rng, 2, 200, slope=8),
    "shared list, few errors": lambda rng: make_shared_stimulus_log(rng, slope=4, is_linear=False),
    "shared list, no errors": lambda rng: make_shared_stimulus_log(rng, 3, slope=1e9),
    "double pass": lambda rng: make_double_pass_log(rng, 3),
    "double pass, no errors": lambda rng: make_double_pass_log(rng, 1e9),
    "rare action": lambda rng: make_factorial_trials(rng).assign(
        action=np.arange(300) % 100 == rng.integers(100)
    ),
}


def load_log(data, executor=None, **options) -> Dataset:
    return load_data(data, ColumnSpec(**{"action": "action", "episode": "run"} | options), executor)


@pytest.mark.parametrize("duplication", DUPLICATIONS)
@pytest.mark.parametrize("original", ["trials", "control"])
def test_duplicate_rows_raise(original, duplication):
    with pytest.raises(InputError, match=DUPLICATE_MESSAGE):
        load_log(DUPLICATIONS[duplication](ORIGINAL_LOGS[original](np.random.default_rng(0))))


def test_duplicate_rows_of_a_factorial_design_raise():
    with pytest.raises(InputError, match=DUPLICATE_MESSAGE):
        load_log(DUPLICATIONS["renumbered"](make_factorial_trials(np.random.default_rng(0))))


@pytest.mark.parametrize("name", RECURRING_LOGS)
@pytest.mark.parametrize("episode", ["run", None])
def test_recurring_decisions_are_accepted(name, episode):
    for seed in range(3):
        frame = RECURRING_LOGS[name](np.random.default_rng(seed))
        assert load_log(frame, episode=episode, features=list(frame.columns[1:3])).row_count == len(frame)


def test_error_locates_duplicate_rows_and_where_removes_them():
    frame = make_trials(np.random.default_rng(1))
    doubled = DUPLICATIONS["renumbered"](frame)
    with pytest.raises(InputError, match=r"the 300 from data row 301 repeat those from data row 1\."):
        load_log(doubled)
    assert np.array_equal(load_log(doubled, where="run < 1000").inputs, load_log(frame).inputs)


@pytest.mark.parametrize(
    "options",
    [{"episode": None}, {"lag": {"action": 2}}, {"where": "noise > -1"}, {"episode": None, "by": "run"}],
)
def test_duplicates_are_found_with_other_options(options):
    doubled = DUPLICATIONS["renumbered"](make_trials(np.random.default_rng(2))).assign(trial=range(600))
    with pytest.raises(InputError, match=DUPLICATE_MESSAGE):
        load_log(doubled, **options)


def test_duplicated_subject_raises_with_shared_stimulus_list():
    frame = make_shared_stimulus_log(np.random.default_rng(3))
    with pytest.raises(InputError, match=DUPLICATE_MESSAGE):
        load_log(pd.concat([frame, shift_run_ids(frame[frame.run == 4])]))


@pytest.mark.parametrize("float_format", [None, "%.3f", "%.4g"])
def test_csv_and_parquet_of_the_same_sessions_raise(tmp_path, float_format):
    rng = np.random.default_rng(4)
    for session_index in range(5):
        frame = make_trials(rng, 100 + session_index)
        frame.to_csv(tmp_path / f"{session_index}.csv", index=False, float_format=float_format)
        frame.astype({"cue": "float32"}).to_parquet(tmp_path / f"{session_index}.parquet")
    paths = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"row 1 of \S*4.parquet repeat those from data row 1 of \S*4.csv"):
        load_log(paths)
    assert load_log(paths[::2]).row_count == 510


def test_duplicates_in_a_long_table_raise():
    rng = np.random.default_rng(5)
    price = rng.normal(size=(200, 3))
    chosen = (rng.gumbel(size=(200, 3)) - price).argmax(axis=1)[:, None] == np.arange(3)
    rows = np.arange(600)
    frame = pd.DataFrame(
        {
            "run": rows // 30,
            "task": rows // 3,
            "option": rows % 3,
            "price": price.ravel(),
            "action": chosen.ravel(),
        }
    )
    with pytest.raises(InputError, match="the 200 from data row 601"):
        load_log(DUPLICATIONS["renumbered"](frame), long="task,option")


def test_duplicates_across_chunks_raise(tmp_path, monkeypatch):
    set_chunk_limits(monkeypatch)
    frame = make_trials(np.random.default_rng(6), 3000).replace({"action": {0: "left", 1: "right"}})
    frame.to_csv(tmp_path / "once.csv", index=False)
    DUPLICATIONS["rounded"](frame).to_csv(tmp_path / "twice.csv", index=False)
    with JobExecutor(1, None) as executor:
        assert isinstance(load_log(tmp_path / "once.csv", executor), ChunkedDataset)
        with pytest.raises(InputError, match="the 3,000 from decision 3,001 of the log"):
            load_log(tmp_path / "twice.csv", executor)


def test_short_duplicate_in_large_log_raises():
    frame = make_trials(np.random.default_rng(7), 200_000, 500)
    assert load_log(frame).row_count == 200_000
    with pytest.raises(InputError, match="the 500 from data row 200001"):
        load_log(pd.concat([frame, shift_run_ids(frame[frame.run == 65])]))


@pytest.mark.parametrize("make_log", [make_trials, make_control_log])
@pytest.mark.parametrize("export_lengths", [(150, 300), (100, 200, 300)])
def test_shuffled_cumulative_exports_raise(make_log, export_lengths):
    frame = make_log(np.random.default_rng(0))
    merged = pd.concat([frame[:length] for length in export_lengths]).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=f"{DUPLICATE_MESSAGE}: {export_lengths[-2]} rows have a duplicate"):
        load_log(merged)


@pytest.mark.parametrize("subject_count", [2, 3, 12])
def test_shuffled_shared_stimulus_list_is_accepted(subject_count):
    frame = make_shared_stimulus_log(np.random.default_rng(0), subject_count)
    assert len(load_log(frame.sample(frac=1, random_state=0)).episode) == len(frame)


def test_scattered_duplicates_in_large_log_raise():
    frame = make_trials(np.random.default_rng(0), row_count=300_000)
    merged = pd.concat([frame, frame[:3000]]).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="3,000 rows have a duplicate"):
        load_log(merged)
