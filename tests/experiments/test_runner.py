"""Running, resuming and summarising experiments. docs/reproducing.md has their results."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polspace
from polspace.experiments import runner
from polspace.experiments.agents import run_published_loop
from polspace.experiments.summary import compute_mean_interval


def test_resumed_experiment_matches_parallel_run(run, tmp_path):
    def raise_interrupt(completed, total):
        if completed == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        polspace.reproduce("bounds", out=tmp_path / "a", runs=6, quick=True, progress=raise_interrupt)
    completed_counts = []
    resumed = polspace.reproduce(
        "bounds",
        out=tmp_path / "a",
        runs=6,
        quick=True,
        progress=lambda completed, total: completed_counts.append(completed),
    )
    assert completed_counts == [2, 3, 4, 5, 6]
    status, stdout, _ = run(
        "reproduce", "bounds", "--out", tmp_path / "b", "--runs", 6, "--quick", "--workers", 2, "--json"
    )
    assert (status, json.loads(stdout)["rows"]) == (0, resumed.rows)
    table = pd.read_csv(tmp_path / "b" / "bounds-quick.csv")
    assert table["mean"].tolist() == pytest.approx([row["mean"] for row in resumed.rows])
    assert (tmp_path / "b" / "bounds-quick.png").read_bytes().startswith(b"\x89PNG")


def test_intervals_match_scipy():
    assert compute_mean_interval([True] * 3 + [False] * 17)[1:] == pytest.approx(
        tuple(stats.binomtest(3, 20).proportion_ci())
    )
    values = [-1.0, 0.5, 2.0, 4.0]
    assert compute_mean_interval(values)[1:] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )


def test_published_loop_makes_three_attempts_per_undetected_feature():
    detected_by_round = run_published_loop("cue-task", ["cue_0"], None, 100, np.random.default_rng(0))
    assert detected_by_round == (["cue_0"],) * (1 + 3 * 5)


def reproduce_bounds(output_directory, **options):
    return polspace.reproduce("bounds", out=output_directory, quick=True, **options)


@pytest.mark.parametrize("filename", ["bounds-quick.csv", "bounds-quick.png"])
def test_reproduce_replaces_only_unedited_generated_files(tmp_path, filename):
    (file := tmp_path / filename).write_text("user content")
    with pytest.raises(polspace.InputError, match="overwrite=True"):
        reproduce_bounds(tmp_path, progress=lambda *_: pytest.fail("A run started."))
    assert file.read_text() == "user content"
    reproduce_bounds(tmp_path, overwrite=True)
    reproduce_bounds(tmp_path, runs=3)
    file.write_bytes(edited_content := file.read_bytes() + b"my note")
    with pytest.raises(polspace.InputError, match="edited"):
        reproduce_bounds(tmp_path)
    assert file.read_bytes() == edited_content


def test_reproduce_reuses_runs_only_of_the_same_code(tmp_path, monkeypatch):
    (source_file := tmp_path / "package" / "models" / "fit.py").parent.mkdir(parents=True)
    monkeypatch.setattr(runner, "PACKAGE_DIRECTORY", tmp_path / "package")
    completed_counts = []
    for code in ("STEP = 1", "STEP = 1", "STEP = 2"):
        source_file.write_text(code)
        reproduce_bounds(tmp_path, progress=lambda completed, total: completed_counts.append(completed))
    assert completed_counts == [0, 1, 2, 2, 0, 1, 2]
