"""Opening one or several files by path."""

import gzip
import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from polspace.errors import InputError
from tests.io.clean_table import CLEAN_CSV, CLEAN_RECORDS, assert_equals_clean_table
from tests.io.loading import load_table


def test_duplicate_file_raises(load_content, tmp_path):
    load_content(CLEAN_CSV)
    load_content(CLEAN_CSV, "again.csv")
    with pytest.raises(InputError, match=r"again\.csv is a copy of"):
        load_table([tmp_path / "log.csv", tmp_path / "again.csv"])


def test_gzip_json_parquet_and_excel_load_as_clean_table(load_content, tmp_path):
    json_lines = "\n".join(map(json.dumps, CLEAN_RECORDS))
    assert_equals_clean_table(load_content(gzip.compress(CLEAN_CSV.encode()), "log.CSV.GZ"))
    assert_equals_clean_table(load_content(json_lines, "log.jsonl"))
    assert_equals_clean_table(load_content(gzip.compress(json_lines.encode()), "log.jsonl.gz"))
    assert_equals_clean_table(load_content(pd.DataFrame(CLEAN_RECORDS).to_parquet(), "log.parquet"))

    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me", "first"])
    sheet = workbook.create_sheet("trials")
    for row in [["Title"], [], list(CLEAN_RECORDS[0]), *(list(record.values()) for record in CLEAN_RECORDS)]:
        sheet.append(row)
    workbook.save(tmp_path / "log.xlsx")
    dataset = load_table(tmp_path / "log.xlsx")
    assert_equals_clean_table(dataset)
    assert "read the sheet 'trials'" in dataset.notes[1]


def test_file_name_with_special_characters_is_literal(load_content, tmp_path):
    (tmp_path / "run1.csv").write_text("x,choice\n7,a\n8,b\n")
    assert_equals_clean_table(load_content(CLEAN_CSV, "run[1].csv"))
    assert_equals_clean_table(load_content(CLEAN_CSV, "it's x=3.csv"))


@pytest.mark.parametrize("name", ["log.parquet", "log.xlsx", "log.jsonl", "log.csv.gz"])
def test_csv_with_extension_of_other_format_raises(load_content, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        load_content(CLEAN_CSV, name)


def test_misspelled_directory_or_repeated_path_raises(load_content, tmp_path):
    load_content(CLEAN_CSV)
    with pytest.raises(InputError, match=r"Did you mean .*log\.csv"):
        load_table(tmp_path / "lgo.csv")
    with pytest.raises(InputError, match="is a directory"):
        load_table(tmp_path)
    with pytest.raises(InputError, match="named 2 times"):
        load_table([tmp_path / "log.csv"] * 2)


def test_multiple_files_are_concatenated_by_column_name(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text("who,day,x,choice\nann,1,1,0\nann,1,2,1\n")
    paths[1].write_text("choice,x,day,who,extra\n1,3,1,ann,0\nskip,4,1,bob,0\n")
    dataset = load_table(paths, episode="day", cluster="who", ignore="extra")
    assert dataset.inputs.tolist() == [[1, 2, 3, 4]]
    assert dataset.actions[0].labels == ("0", "1", "skip")
    assert dataset.episode.tolist() == [0, 0, 1, 2]
    assert dataset.cluster.tolist() == [0, 0, 0, 1]
    assert load_table(paths, features="x").episode.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"a\.csv has no column 'extra'"):
        load_table(paths)


def test_load_imports_libraries_lazily(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN_CSV)
    script = """
import sys
from polspace.data.column_spec import ColumnSpec
from polspace.io.pipeline import load_data
load_data({"x": [1, 2], "choice": ["a", "b"]}, ColumnSpec(action="choice"))
assert "duckdb" not in sys.modules
load_data("log.csv", ColumnSpec(action="choice", where="side <> 'up'"))
assert not {"pandas", "polars", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_overwritten_file_is_read_again(tmp_path):
    for values in ([1.0, 2.0], [3.0, 4.0]):
        pd.DataFrame({"x": values, "choice": [0, 1]}).to_parquet(path := tmp_path / "log.parquet")
        assert load_table(path).inputs.tolist() == [values]
