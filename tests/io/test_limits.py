"""Input that exceeds a limit raises a single-line error before the memory is allocated."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polspace.data.column_spec import ColumnSpec
from polspace.errors import InputError
from polspace.io.pipeline import load_data

CSV_PREFIX = b"x,a\n" + b"1,0\n2,1\n2,0\n" * 100
MEMORY_LIMITED_SCRIPT = """
import json, resource, sys, time
import duckdb
# Thread stacks count towards the memory limit, so fix the thread count.
connect = duckdb.connect
duckdb.connect = lambda config: connect(config=config | {"threads": 2})
duckdb.sql("SET threads = 1")
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from polspace.errors import InputError
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
for name, options in json.load(sys.stdin):
    start = time.process_time()
    try:
        dataset = load_data(name, ColumnSpec(**{"action": "a"} | options))
        reasons = [feature.untestable_reason or "" for feature in dataset.features]
        message = " ".join([str(dataset.inputs.shape), *reasons, *dataset.notes])
    except InputError as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - start]), flush=True)
"""
# Case name: (file name, options, expected substring of the message).
CASES = {
    "columns": ("wide.csv", {}, "200,001 columns, and the limit is 10,000"),
    "columns in Parquet": ("wide.parquet", {}, "10,002 columns, and the limit is 10,000"),
    "keys in JSON": ("keys.jsonl", {}, "50,001 columns, and the limit is 10,000"),
    "an image in each cell": ("images.parquet", {}, "lists of 21,168 values, and the limit is 10,000"),
    "a stray cell": ("far.xlsx", {}, "reaches to cell XFD1000000"),
    "a first line of 2 GB": (
        "first.csv.gz",
        {},
        "Line 1 of first.csv.gz is longer than the limit of 2,000,000",
    ),
    "a late line": ("late.csv", {}, "Line 302 of late.csv is longer than the limit"),
    "a last line past DuckDB's buffer": ("last.csv", {}, "Line 302 of last.csv is longer than the limit"),
    "a compressed last line past DuckDB's buffer": (
        "last.csv.gz",
        {},
        "Line 302 of last.csv.gz is longer than the limit",
    ),
    "a record of 2 GB": ("long.jsonl.gz", {}, "A record of long.jsonl.gz is longer than the limit"),
    "levels": ("levels.parquet", {}, "3,000 columns and 9.6 GB, and the limit is 10,000 or 8 GB"),
    "actions": ("ids.parquet", {"action": "n", "policy": "softmax", "features": "a"}, "can have at most 200"),
    "alternatives": (
        "ids.parquet",
        {"long": "g,n", "ignore": "id"},
        "1000000 alternatives, and the most is 200",
    ),
    "pairs": ("ids.parquet", {"long": "n,g", "ignore": "id"}, "exceed the limit of 100,000,000 pairs"),
    "subjects": ("people.parquet", {"by": "n"}, "50,000 subjects, and the limit is 10,000"),
    "lags": ("ids.parquet", {"lag": {"n": 1000}, "features": "n"}, "the lags would take over 8 GB"),
    "memory": ("ids.parquet", {"lag": {"n": 300}, "features": "n_lag*"}, "does not fit in memory"),
    "a million IDs": (
        "ids.parquet",
        {"features": "id,g"},
        r"(1, 1000000) it is an identifier, with 1000000 different values in 1000000 rows",
    ),
}


def write_oversized_files(directory):
    def make_gzipped_long_line(prefix, megabytes):
        """Concatenated gzip members form a valid file, so compress one megabyte and repeat it."""
        return gzip.compress(prefix) + gzip.compress(b"1" * 10**6) * megabytes

    for name, content in {
        "wide.csv": ",".join(map("c{}".format, range(200_000))).encode() + b",a\n" + b"1," * 200_000 + b"0\n",
        "keys.jsonl": "".join(f'{{"k{index}": 1, "a": 0}}\n' for index in range(50_000)).encode(),
        "first.csv.gz": make_gzipped_long_line(b"", 2000),
        "late.csv": CSV_PREFIX + b"1" * 3 * 10**6 + b",1\n" + CSV_PREFIX[4:] * 100,
        "last.csv": CSV_PREFIX + b"1" * 40 * 10**6 + b",1\n",
        "last.csv.gz": make_gzipped_long_line(CSV_PREFIX, 40) + gzip.compress(b",1\n"),
        "long.jsonl.gz": make_gzipped_long_line(b'{"x": "', 2000),
    }.items():
        (directory / name).write_bytes(content)
    rows = np.arange(10**6)
    labels = pa.array(map("g{}".format, range(500))).take(rows[:400_000] % 500)
    pixels = pa.FixedSizeListArray.from_arrays(np.zeros(20 * 84 * 84 * 3, np.uint8), 84 * 84 * 3)
    for name, table in {
        "wide.parquet": dict.fromkeys(map(str, range(10_001)), pa.array([0])) | {"a": [0]},
        "images.parquet": {"image": pixels, "a": rows[:20] % 2},
        "people.parquet": {"n": rows[:50_000], "x": rows[:50_000] % 7, "a": rows[:50_000] % 3},
        "levels.parquet": dict.fromkeys("uvwxyz", labels) | {"a": rows[:400_000] % 3},
        "ids.parquet": {
            "id": list(map("t{}".format, range(10**6))),
            "n": rows,
            "g": rows % 199,
            "a": rows % 2,
        },
    }.items():
        pq.write_table(pa.table(table), directory / name)
    workbook = openpyxl.Workbook()
    workbook.active.append(["x", "a"])
    workbook.active["XFD1000000"] = 1
    workbook.save(directory / "far.xlsx")


@pytest.fixture(scope="module")
def case_results(tmp_path_factory):
    """The message and CPU seconds of each case, from one subprocess that is limited to 1 GB."""
    write_oversized_files(directory := tmp_path_factory.mktemp("limits"))
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT],
        input=json.dumps([case[:2] for case in CASES.values()]),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return dict(zip(CASES, map(json.loads, process.stdout.splitlines()), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
@pytest.mark.parametrize("case", CASES)
def test_oversized_input_is_reported_quickly_within_memory_limit(case_results, case):
    message, cpu_seconds = case_results[case]
    assert CASES[case][2] in message
    assert "\n" not in message
    assert cpu_seconds < 15


def test_input_at_limit_is_accepted():
    rows = np.arange(1000)
    dataset = load_data({"g": rows % 500, "a": rows % 200}, ColumnSpec(action="a", categorical="g,a"))
    assert (len(dataset.columns), len(dataset.actions[0].labels)) == (499, 200)
    assert len(load_data(np.ones((2, 10_000)), ColumnSpec(action=[0, 1])).columns) == 10_000


def test_input_just_above_limit_is_rejected():
    rows = np.arange(1002)
    dataset = load_data({"g": rows % 501, "x": rows, "a": rows % 4}, ColumnSpec(action="a", categorical="g"))
    assert "501 different labels" in dataset.features[0].untestable_reason
    assert "give it to `episode` or `cluster`" in dataset.notes[-1]
    with pytest.raises(InputError, match="201 different values"):
        load_data({"x": rows, "a": rows % 201}, ColumnSpec(action="a", policy="softmax"))
    with pytest.raises(InputError, match="10,001 columns"):
        load_data(np.ones((2, 10_001)), ColumnSpec(action=[0, 1]))
