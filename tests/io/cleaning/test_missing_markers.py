"""`NA` and `null` as labels and as missing values."""

import pandas as pd
import pytest

from tests.io.loading import load_csv, load_table


def make_choice_table(choices, **columns):
    return {"x": list(range(len(choices))), **columns, "choice": choices}


@pytest.mark.parametrize("marker", ["NA", "null", "n/a"])
def test_marker_in_typed_category_is_a_label(tmp_path, marker):
    labels = pd.Categorical(["a"] * 20 + ["b"] * 20 + [marker, None])
    frame = pd.DataFrame(make_choice_table(labels, region=labels))
    frame.to_parquet(path := tmp_path / "log.parquet")
    for data in (frame, path):
        dataset = load_table(data, features="x,copy", derive={"copy": "region"})
        assert set(dataset.actions[0].labels) == {"a", "b", marker}
        assert dataset.dropped_row_count == 1


@pytest.mark.parametrize(
    "choices", [["left", "right", "null"], ["go", "null"], ["space", "NA"], ["EU", "AS", "NA"]]
)
def test_marker_is_inferred_as_label_from_other_labels(tmp_path, choices):
    dataset = load_csv(tmp_path, make_choice_table(choices * 5))
    assert (set(dataset.actions[0].labels), dataset.dropped_row_count) == (set(choices), 0)
    assert f"{choices[-1]!r} is read as a label" in " ".join(dataset.notes)


def test_frequent_marker_is_a_label_in_format_with_native_nulls():
    dataset = load_table(make_choice_table(["left", "right", "NA"] * 5 + [None]))
    assert (dataset.actions[0].labels, dataset.dropped_row_count) == (("NA", "left", "right"), 1)


@pytest.mark.parametrize(
    "choices",
    [["left", "right", "NA"], ["f", "j", "null", ""], ["LL", "SS"] * 9 + ["NA"], ["f", "j"] * 9 + ["null"]],
)
def test_ambiguous_marker_is_missing_with_a_note_and_can_be_declared(tmp_path, choices):
    table = make_choice_table(choices * 5)
    dataset = load_csv(tmp_path, table)
    assert dataset.actions[0].labels == tuple(choices[:2])
    assert "If it is a label, pass `missing={'choice': ''}`" in " ".join(dataset.notes)
    assert set(load_csv(tmp_path, table, missing={"choice": ""}).actions[0].labels) == set(choices) - {""}


def test_declared_code_overrides_the_inferred_label(tmp_path):
    dataset = load_csv(tmp_path, make_choice_table(["a", "b", "null"] * 5), missing={"choice": "null"})
    assert (dataset.actions[0].labels, dataset.dropped_row_count) == (("a", "b"), 5)


@pytest.mark.parametrize("options", [{}, {"categorical": "choice"}, {"missing": [""]}])
def test_marker_among_numbers_is_missing(options):
    dataset = load_table(make_choice_table(["0", "1", "NA", "null"] * 5), **options)
    assert (dataset.actions[0].labels, dataset.dropped_row_count) == (("0", "1"), 10)
