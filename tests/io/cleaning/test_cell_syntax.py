"""Cells that hold Python literals, lists of selected options, or JSON objects."""

import ast
import json

import pytest

from polspace.errors import PARAMETER_REFERENCE, InputError
from polspace.io.cleaning.python_literals import unwrap_literal
from tests.io.loading import get_inputs, load_csv, load_table

CHOICES = [0, 1, 1, 0]


@pytest.mark.parametrize(
    "template",
    [
        "np.float64({})",
        "np.float32({})",
        "tensor({})",
        "tensor({}, device='cuda:0', grad_fn=<AddBackward0>)",
        "tensor([[{}]], dtype=torch.float64)",
        "array({})",
        "array([{}])",
        "Array({}, dtype=float32, weak_type=True)",
        "Decimal('{}')",
        "[{}]",
        "({},)",
        "[np.float64({})]",
    ],
)
@pytest.mark.parametrize("has_plain_cell", [False, True])
def test_python_number_reads_as_the_number(tmp_path, template, has_plain_cell):
    cells = [*map(template.format, ["0.5", "-1.", "2e-03"]), "7" if has_plain_cell else template.format(7)]
    dataset = load_csv(tmp_path, {"cue": [*cells, "[]", template.format("nan")], "choice": [*CHOICES, 0, 1]})
    assert (get_inputs(dataset), dataset.dropped_row_count) == ({"cue": [0.5, -1, 0.002, 7]}, 2)


@pytest.mark.parametrize("template", ["np.str_('{}')", "b'{}'", "['{}']", '["{}"]', "np.bytes_(b'{}')"])
def test_python_string_reads_as_the_label(tmp_path, template):
    choices = [template.format("a"), "a", template.format("b, c")] * 2 + ["[]"]
    dataset = load_csv(tmp_path, {"x": range(7), "choice": choices})
    assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
        ("a", "b, c"),
        [0, 0, 1] * 2,
    )


def test_numpy_integer_and_boolean_literals_are_parsed(tmp_path):
    flags = ["np.True_", "np.False_", "True", "np.False_"]
    pairs = [f"[{flag}, np.int64(3)]" for flag in flags]
    dataset = load_csv(
        tmp_path, {"flag": flags, "pair": pairs, "choice": [f"np.int64({choice})" for choice in CHOICES]}
    )
    assert get_inputs(dataset) == {"flag": [1, 0, 1, 0], "pair_0": [1, 0, 1, 0], "pair_1": [3] * 4}
    assert dataset.actions[0].labels == ("0", "1")


@pytest.mark.parametrize(
    "template", ["tensor([{}, 2.], device='cuda:0')", "Array([{}, 2.], dtype=float32)", "[{}, Decimal('2')]"]
)
def test_printed_vector_is_split(tmp_path, template):
    dataset = load_csv(tmp_path, {"pos": list(map(template.format, [1, 3, "np.nan", 4])), "choice": CHOICES})
    assert get_inputs(dataset) == {"pos_0": [1, 3, 4], "pos_1": [2, 2, 2]}


def test_single_item_list_object_reads_as_the_label():
    dataset = load_table({"x": range(7), "choice": [["a"], ["b"], "a"] * 2 + [[]]})
    assert (dataset.actions[0].labels, dataset.actions[0].action_index.tolist()) == (
        ("a", "b"),
        [0, 1, 0] * 2,
    )


@pytest.mark.parametrize("keys", [["['space']", "[]"], ["['f']", "['j']", "[]"]])
def test_frequent_empty_list_is_a_label(tmp_path, keys):
    dataset = load_csv(tmp_path, {"x": range(12), "choice": keys * (12 // len(keys))})
    assert (dataset.actions[0].labels[0], len(dataset.actions[0].labels)) == ("[]", len(keys))
    assert dataset.dropped_row_count == 0
    assert any("'[]' is read as a label" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "text", ["[left]", "(3.2)", "'a'", "['a', 'b']", "[1, 2]", "np.float64(1+2)", "f(3)", "[[1], [2]]", "b"]
)
def test_other_text_is_unchanged(text):
    assert unwrap_literal(text) == text


def test_escapes_in_bytes_are_decoded():
    assert unwrap_literal(repr("é'\"".encode())) == "é'\""


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    ("cells", "other_cell"),
    [
        (["1", "2", "3", "1,3", "2,3", "1,2"], "7"),
        (["1", "1,2,3", "3,1", "2", "2", "1"], "7"),
        (["1,10", "1,2", "2", "1,2", "2", "2"], "0.5"),
    ],
)
def test_selected_options_are_labels(tmp_path, separator, cells, other_cell):
    dataset = load_csv(
        tmp_path,
        {"ticked": cells, "x": [other_cell] * 6, "choice": [0, 0, 0, 0, 1, 1]},
        separator,
        features="ticked",
    )
    assert set(dataset.features[0].levels) == set(cells)
    assert "lists of selected options" in " ".join(dataset.notes)


def test_ambiguous_options_raise_unless_declared_categorical(tmp_path):
    columns = {"ticked": ["1,3", "2,4", "1", "1,3"], "choice": CHOICES}
    with pytest.raises(InputError, match=r"decimals or lists.*`categorical='ticked'`"):
        load_csv(tmp_path, columns)
    assert load_csv(tmp_path, columns, categorical="ticked").columns == ("ticked=1,3", "ticked=2,4")


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1", "1,5", "2,5", "5"], ","), (["1,3", "2,1", "3", "1"], ","), (["1,3", "1,2", "2", "3"], ";")],
)
def test_decimal_commas_stay_numbers(tmp_path, cells, separator):
    dataset = load_csv(tmp_path, {"x": cells, "choice": CHOICES}, separator)
    assert get_inputs(dataset) == {"x": [float(cell.replace(",", ".")) for cell in cells]}


def test_json_cell_reason_suggests_valid_derive_expression(tmp_path):
    cues = [row / 4 for row in range(20)]
    columns = {"trial data": [json.dumps({"cue": cue, "side": "a"}) for cue in cues], "choice": CHOICES * 5}
    reason = load_csv(tmp_path, columns).features[0].untestable_reason
    assert "JSON objects, with the fields cue, side" in reason
    derive = ast.literal_eval(PARAMETER_REFERENCE.search(reason)["value"])
    assert get_inputs(load_csv(tmp_path, columns, derive=derive, features="cue")) == {"cue": cues}


def test_formula_guard_is_removed(tmp_path):
    levels = ["'-12.7 dB", "3.5 dB", "'+1.5 dB", "0.5 dB"]
    dataset = load_csv(tmp_path, {"'=level": levels, "choice": ["'-", "'tis", "'tis", "-"]})
    assert get_inputs(dataset) == {"=level": [-12.7, 3.5, 1.5, 0.5]}
    assert dataset.actions[0].labels == ("'tis", "-")
