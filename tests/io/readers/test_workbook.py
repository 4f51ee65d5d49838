"""Selection of the sheet to read from a workbook."""

import openpyxl
import pytest

from polspace.errors import InputError
from tests.io.loading import get_inputs, load_table


def save_workbook(path, sheets):
    """Save one sheet per (visibility state, rows) pair of `sheets`, and return `path`."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for index, (state, rows) in enumerate(sheets):
        sheet = workbook.create_sheet(f"sheet{index}")
        sheet.sheet_state = state
        for row in rows:
            sheet.append(row)
    workbook.active = len(sheets) - 1
    workbook.save(path)
    return path


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_visible_sheet_is_preferred(tmp_path, state):
    sheets = [(state, [["x", "choice"], [1, 0], [2, 1]]), ("visible", [["x", "choice"], [3, 0], [4, 1]])]
    assert get_inputs(load_table(save_workbook(tmp_path / "log.xlsx", sheets))) == {"x": [3, 4]}


def test_hidden_sheet_is_read_with_a_note_if_no_other_has_the_columns(tmp_path):
    sheets = [("hidden", [["x", "choice"], [1, 0], [2, 1]]), ("visible", [["Summary"], ["Two trials"]])]
    dataset = load_table(save_workbook(tmp_path / "log.xlsx", sheets))
    assert get_inputs(dataset) == {"x": [1, 2]}
    assert "read the hidden sheet 'sheet0'" in dataset.notes[0]


def test_sheet_without_header_raises(tmp_path):
    with pytest.raises(InputError, match="has no header"):
        load_table(save_workbook(tmp_path / "log.xlsx", [("visible", [[0.5, "a"], [1.5, "b"], [2, "a"]])]))
