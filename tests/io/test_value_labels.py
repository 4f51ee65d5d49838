"""Columns with value labels, whose numeric codes remain usable."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from polspace.errors import InputError
from tests.io.loading import get_inputs, load_table
from tests.support.r_objects import create_r_object, save_r_data_frame

CODES = {
    "x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
    "likert": [3, 1, 2, 3, 2, 1],
    "party": [1, 1, 2, 2, 1, 2],
    "flag": [0, 1, 0, 1, 1, 1],
    "choice": [1, 2, 2, 1, 1, 2],
}
VALUE_LABELS = {
    "likert": {1: "low", 2: "medium", 3: "high"},
    "party": {1: "Green", 2: "Red"},
    "flag": {0: "running", 1: "ended"},
    "choice": {1: "train", 2: "bus"},
}


def save_labelled(path, columns, labels):
    frame = pd.DataFrame(columns)
    if path.suffix == ".dta":
        frame.to_stata(path, write_index=False, value_labels=labels or None)
    elif path.suffix == ".sav":
        pyreadstat.write_sav(frame, path, variable_value_labels=labels)
    else:
        vectors = {name: create_r_object(frame[name].to_numpy(float)) for name in frame}
        for name, mapping in labels.items():
            codes = create_r_object(np.array(list(mapping), float), names=np.array(list(mapping.values())))
            vectors[name] = create_r_object(
                frame[name].to_numpy(float), class_="haven_labelled", labels=codes
            )
        save_r_data_frame(path, vectors, len(frame))
    return path


@pytest.fixture(params=["log.dta", "log.sav", "log.rds"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def labelled_path(tmp_path):
    return save_labelled(tmp_path / "labelled.dta", CODES, VALUE_LABELS)


def test_labelled_flag_marks_the_chosen_row_of_a_long_table(path):
    rng = np.random.default_rng(0)
    chosen = rng.integers(3, size=40)
    columns = {"id": np.arange(120) // 3, "mode": np.arange(120) % 3, "price": rng.normal(size=120)}
    columns["choice"] = np.eye(3, dtype=int)[chosen].ravel()
    save_labelled(path, columns, {"choice": {0: "Not chosen", 1: "Chosen"}})
    with pytest.raises(InputError, match="looks long"):
        load_table(path)
    assert load_table(path, long=("id", "mode")).actions[0].action_index.tolist() == chosen.tolist()


def test_order_and_episode_end_use_codes(path):
    save_labelled(path, CODES, VALUE_LABELS)
    assert get_inputs(load_table(path, features="x", order="likert"))["x"] == [1.5, 5.5, 2.5, 4.5, 0.5, 3.5]
    assert load_table(path, features="x", episode_end="flag").episode.tolist() == [0, 0, 1, 1, 2, 3]


def test_yes_and_no_labels_take_precedence_over_codes(tmp_path):
    path = save_labelled(tmp_path / "log.dta", CODES, {"party": {1: "Yes", 2: "No"}})
    assert load_table(path, features="x", episode_end="party").episode.tolist() == [0, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("action_key", [1, "train"])
def test_available_uses_codes(labelled_path, action_key):
    with pytest.raises(InputError, match=r"masked out in 1 row.*'choice' is train"):
        load_table(labelled_path, features="x", available={action_key: "flag"})


def test_gaussian_policy_uses_codes(labelled_path):
    dataset = load_table(labelled_path, action="likert", features="x", policy="gaussian")
    assert dataset.actions[0].values.tolist() == [CODES["likert"]]


@pytest.mark.parametrize(
    ("condition", "expected_rows"),
    [
        ("likert > 1", [0, 2, 3, 4]),
        ("likert IN (1, 3)", [0, 1, 3, 5]),
        ("abs(likert - 2) = 1", [0, 1, 3, 5]),
        ("likert::INT != 2", [0, 1, 3, 5]),
        ("flag", [1, 3, 4, 5]),
        ("party LIKE 'G%'", [0, 1, 4]),
        ("length(party::TEXT) = 5", [0, 1, 4]),
        ("CASE WHEN flag THEN party ELSE 'Green' END = 'Green'", [0, 1, 2, 4]),
        ("party = 'Green'", [0, 1, 4]),
        ("party::VARCHAR LIKE 'G%'", [0, 1, 4]),
        ("lower(party) IN ('green') AND party IS NOT NULL", [0, 1, 4]),
        ("likert > 2 OR party = 'Green'", [0, 1, 3, 4]),
    ],
)
def test_where_compares_codes_with_numbers_and_labels_with_text(labelled_path, condition, expected_rows):
    dataset = load_table(labelled_path, features="x", where=condition)
    assert get_inputs(dataset)["x"] == [CODES["x"][row] for row in expected_rows]


def test_derive_keeps_labels_unless_it_computes(labelled_path):
    derive = {"copy": "coalesce(party, party)", "score": "likert + 0"}
    inputs = get_inputs(load_table(labelled_path, derive=derive, features="copy,score"))
    assert inputs == {"copy=Red": [0, 0, 1, 1, 0, 1], "score": CODES["likert"]}


def test_expression_with_codes_and_labels_of_one_column_raises(labelled_path):
    with pytest.raises(InputError, match="both the codes and the value labels of 'likert'"):
        load_table(labelled_path, where="likert = 'low' OR likert > 2")


@pytest.mark.parametrize("codes", [range(11), range(101), range(-3, 4)])
def test_scale_with_labelled_endpoints_is_numeric(path, codes):
    columns = {"trust": list(codes), "choice": np.arange(len(codes)) % 2}
    save_labelled(path, columns, {"trust": {codes[0]: "none", codes[-1]: "complete"}})
    dataset = load_table(path)
    assert get_inputs(dataset) == {"trust": list(codes)}
    assert "numeric scale" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "labels",
    [{0: "none", 99: "refused"}, {-1: "refused", 21: "many"}, {0: "none", 21: "many", 77: "refused"}],
)
def test_special_code_is_not_part_of_a_scale(tmp_path, labels):
    codes = sorted({*range(1, 21), *labels})
    columns = {"count": codes, "choice": np.arange(len(codes)) % 2}
    with pytest.raises(InputError, match="holds numbers"):
        load_table(save_labelled(tmp_path / "log.dta", columns, {"count": labels}))


@pytest.mark.parametrize("missing", [77, "refused"])
def test_scale_is_numeric_once_its_special_code_is_missing(path, missing):
    columns = {"trust": [*range(11), 77], "choice": np.arange(12) % 2}
    save_labelled(path, columns, {"trust": {0: "none", 10: "complete", 77: "refused"}})
    assert get_inputs(load_table(path, missing={"trust": missing})) == {"trust": list(range(11))}


@pytest.mark.parametrize("second_choices", [[2, 1, 1], ["bus", "train", "train"]])
def test_labelled_and_unlabelled_files_match_by_code(path, second_choices):
    save_labelled(path, {"x": [0.5, 1.5], "choice": [1, 2]}, {"choice": VALUE_LABELS["choice"]})
    pd.DataFrame({"x": [2.5, 3.5, 4.5], "choice": second_choices}).to_csv(
        path.with_name("b.csv"), index=False
    )
    action = load_table([path, path.with_name("b.csv")]).actions[0]
    assert [action.labels[index] for index in action.action_index] == [
        "train",
        "bus",
        "bus",
        "train",
        "train",
    ]


@pytest.mark.parametrize("labels", [{1: "bus", 2: "train"}, {1: "Zug"}, {3: "train"}])
def test_conflicting_value_labels_raise(labelled_path, labels):
    other_path = save_labelled(labelled_path.with_name("other.dta"), CODES, {"choice": labels})
    with pytest.raises(InputError, match="value labels of 'choice' conflict"):
        load_table([labelled_path, other_path], features="x")
