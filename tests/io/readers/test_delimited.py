"""Delimited text gives the clean table, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from polspace.errors import InputError
from tests.io.clean_table import CLEAN_CSV, CLEAN_INPUTS, assert_equals_clean_table

CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "aligned with spaces": CLEAN_CSV.replace(",", "   "),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN_CSV.replace("0.5", '"0,5"').replace("-1.25", '"-1,25"'),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN_CSV.replace("\n", ",\n").replace("choice,", "choice"),
    "trailing separator in the header": CLEAN_CSV.replace("choice", "choice,"),
    "padded cells": CLEAN_CSV.replace(",", " , "),
    "CRLF line endings": CLEAN_CSV.replace("\n", "\r\n"),
    "mixed line endings": CLEAN_CSV.replace("\n", "\r\n", 2),
    "empty rows": CLEAN_CSV.replace("a\n", "a\n\n,,,\n") + ",,,\n\n",
    "row of spaces": CLEAN_CSV.replace("a\n", "a\n   \n"),
    "titles": "My study,,,\n\nExported,2024-01-01\n" + CLEAN_CSV,
    "two header rows": "stimulus,stimulus,stimulus,response\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "letter case": CLEAN_CSV.replace("true", "TRUE", 1).replace("false", "False", 1),
    "typographic minus": CLEAN_CSV.replace("-", "\N{MINUS SIGN}"),
    "header with other case and whitespace": CLEAN_CSV.replace("choice", "Choice "),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "units row": CLEAN_CSV.replace("choice\n", "choice\ncm,,,\n"),
    "repeated header": CLEAN_CSV.replace("3,", CLEAN_CSV.partition("\n")[0] + "\n3,"),
    "totals and a footnote": CLEAN_CSV + "6.25,Total,,\nSource: pilot,,,\n",
    "full-width digits": CLEAN_CSV.replace("0.5", "０.５"),
    "minus as brackets": CLEAN_CSV.replace("-1.25", "(1.25)"),
    "trailing minus": CLEAN_CSV.replace("-1.25", "1.25-"),
    "saved index": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN_CSV.splitlines())),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_loads_as_clean_table(load_content, variant):
    assert_equals_clean_table(load_content(CSV_VARIANTS[variant]))


def test_skipped_title_rows_are_reported(load_content):
    assert "skipped 2 rows above the header" in load_content(CSV_VARIANTS["titles"]).notes[0]


def test_snake_case_name_matches_header_with_spaces(load_content):
    assert (
        load_content(CLEAN_CSV.replace("x", "Gap Cm"), features="gap_cm").inputs.tolist() == CLEAN_INPUTS[:1]
    )


def test_wide_csv_keeps_missing_values_and_text_columns(load_content):
    table = pd.DataFrame(np.arange(4 * 150).reshape(4, 150) / 2).astype(object).assign(choice=[0, 1, 1, 0])
    table.loc[1, 7], table[9] = None, ["1", "x", "y", "y"]
    dataset = load_content(table.to_csv(index=False), categorical="9")
    assert (dataset.dropped_counts_by_column, dataset.columns[9]) == ({"7": 1}, "9=y")
    assert dataset.inputs[[7, 9, 149]].tolist() == [[3.5, 153.5, 228.5], [0, 1, 1], [74.5, 224.5, 299.5]]


def test_fraction_after_many_integers_is_not_rounded(load_content):
    dataset = load_content("x,choice\n" + "1,0\n2,1\n2,0\n" * 15_000 + "1.5,1\n")
    assert dataset.inputs[0, -1] == 1.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV + "5,left\n", "line 6 has 2 cells, but the header has 4"),
        (CLEAN_CSV.replace("0.5", "0,5"), "line 2 has 5 cells"),
        (CLEAN_CSV.replace("right,false", '"right,false'), "a quote after line 2"),
        (CLEAN_CSV.replace("\n3,", "\n#DIV/0!,"), r"data row 3 has '#DIV/0!'.*`missing=\{'x': '#DIV/0!'\}`"),
        ('x,choice\n"1,234",a\n"2,500",b\n', "'1,234'"),
        ("x;y;choice\n1.234;0,5;a\n1000;1;b\n", "'1.234'"),
        ("x,choice\n10%,a\n0.2,b\n", "'10%'"),
        (CLEAN_CSV.replace("side", "x"), "2 columns named 'x'"),
        ("x,choice\n", "no rows"),
        ("", "is empty"),
        (CLEAN_CSV.encode("utf-16"), "not UTF-8"),
        (CLEAN_CSV.replace("left", "gauché").encode("latin-1"), "not UTF-8"),
    ],
)
def test_malformed_or_ambiguous_csv_raises(load_content, text, message):
    with pytest.raises(InputError, match=message):
        load_content(text)


def test_csv_with_thousands_of_columns_loads(load_content):
    table = pd.DataFrame(np.arange(4 * 3000).reshape(4, 3000)).assign(choice=list("abba"))
    assert (load_content(table.to_csv(index=False)).inputs == table.iloc[:, :-1].T).all(axis=None)
