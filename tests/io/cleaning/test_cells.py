"""Parsing of text cells: numbers, dates, labels, vectors, missing values and totals rows."""

import numpy as np
import pandas as pd
import pytest

from polspace.errors import InputError
from tests.io.clean_table import CLEAN_CSV
from tests.io.loading import load_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "0,5"], [1234.5, 2000, 0.5]),
        (["1\xa0234,5", "12", "0,5"], [1234.5, 12, 0.5]),
        (["$4", "-$1.50", "$1,200.00"], [4, -1.5, 1200]),
        (["7.5 kg", "2 kg", "0"], [7.5, 2, 0]),
        (["12%", "0.5%", "100%"], [0.12, 0.005, 1]),
    ],
)
def test_formatted_numbers_are_parsed(load_content, cells, expected):
    dataset = load_content("x;choice\n" + "".join(f"{cell};{row % 2}\n" for row, cell in enumerate(cells)))
    assert dataset.inputs.tolist() == [expected]
    assert "are read as numbers" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "dates",
    [
        ["13/01/2024", "02/02/2024", "01/01/2024"],
        ["1/13/2024 9:00 AM", "1/13/2024 1:00 PM", "1/2/2024 11:00 PM"],
        ["13 Jan 2024", "2 Feb 2024", "31 Dec 2023"],
    ],
)
def test_formatted_dates_sort_chronologically(load_content, dates):
    text = "x,day,choice\n" + "".join(f"{row},{date},{row % 2}\n" for row, date in enumerate(dates))
    assert load_content(text, order="day").inputs.tolist() == [[2, 0, 1]]


@pytest.mark.parametrize("categorical", [None, "choice"])
def test_rare_label_typo_is_corrected_with_note(load_content, categorical):
    dataset = load_content(
        "x,choice\n" + "1,left\n2,right\n1,right\n" * 40 + "3,Left.\n", categorical=categorical
    )
    assert (dataset.actions[0].labels, dataset.actions[0].action_index[-1]) == (("left", "right"), 0)
    assert "'Left.' is read as 'left'" in " ".join(dataset.notes)


def test_totals_rows_are_distinguished_from_trials(load_content):
    dataset = load_content("who,x,choice\n" + "p,1,a\np,2,b\np,4,b\nTotal,7,\n" * 2, features="x")
    assert (dataset.inputs.tolist(), dataset.dropped_row_count) == ([[1, 2, 4] * 2], 0)
    assert "skipped 2 rows of totals" in dataset.notes[0]
    text = "tone,x,choice\nstd,5,a\nstd,3,b\nodd,1,a\nodd,2,b\nodd,4,b\nstd,7,\n"
    assert load_content(text, features="x").inputs.tolist() == [[5, 3, 1, 2, 4]]
    with pytest.raises(InputError, match="like a row of totals"):
        load_content("x,y,choice\n" + "1,2,a\n2,2,b\n" * 6 + "18,24,\n")


@pytest.mark.parametrize(
    "template", ["({}, {})", "[{} {}]", "[ {}  {} ]", "(np.float64({}), np.float64({}))"]
)
def test_vector_cells_are_split_into_columns(load_content, template):
    text = (
        "pos,choice\n"
        + "".join(f'"{template.format(row / 10, -row)}",{row % 2}\n' for row in range(3))
        + ",1\n"
    )
    dataset = load_content(text)
    assert dataset.columns == ("pos_0", "pos_1")
    assert dataset.inputs.tolist() == [[0, 0.1, 0.2], [0, -1, -2]]
    assert dataset.dropped_row_count == 1
    assert load_content(text, features="pos_1").columns == ("pos_1",)
    assert load_content(text, features="pos").columns == ("pos_0", "pos_1")


@pytest.mark.parametrize("marker", ["", "NA", " n/a ", "NaN", "null", "None", "#N/A", "inf", "-Infinity"])
def test_missing_value_marker_drops_row(load_content, marker):
    dataset = load_content(CLEAN_CSV.replace("\n3,", f"\n{marker},"))
    assert dataset.inputs[0].tolist() == [0.5, -1.25, 4]
    assert (dataset.dropped_row_count, dataset.dropped_counts_by_column) == (1, {"x": 1})


def test_labels_with_underscores_are_not_parsed_as_numbers(load_content):
    assert load_content("cond,choice\n1_2,a\n2_1,b\n1_2,b\n").columns == ("cond=2_1",)


def test_identifiers_keep_spelling_and_precision(load_content):
    identifiers = ["007", "7", "1.10", "1.1", str(2**53), str(2**53 + 1), str(10**30), str(10**30 + 1)]
    text = "id,x,choice\n" + "".join(f"{identifier},1,a\n{identifier},1,b\n" for identifier in identifiers)
    assert list(load_content(text, by="id")) == identifiers
    assert load_content(text, episode="id").episode.tolist() == np.repeat(range(8), 2).tolist()

    frame = pd.DataFrame({"id": pd.array([2**60, 2**60 + 1, None], "Int64"), "x": 1, "choice": [0, 1, 1]})
    assert load_content(frame.to_parquet(), "log.parquet", episode="id").episode.tolist() == [0, 1]
    assert load_table(frame, episode="id").episode.tolist() == [0, 1]
