"""A small table without irregularities: the expected result of loading each of its variants."""

from polspace.data.dataset import Dataset

CLEAN_CSV = "x,side,flag,choice\n0.5,left,true,a\n-1.25,right,false,b\n3,left,false,b\n4,right,true,b\n"
CLEAN_INPUTS = [[0.5, -1.25, 3, 4], [0, 1, 0, 1], [1, 0, 0, 1]]
CLEAN_RECORDS = [
    {"x": 0.5, "side": "left", "flag": True, "choice": "a"},
    {"x": -1.25, "side": "right", "flag": False, "choice": "b"},
    {"x": 3, "side": "left", "flag": False, "choice": "b"},
    {"x": 4, "side": "right", "flag": True, "choice": "b"},
]


def assert_equals_clean_table(dataset: Dataset):
    assert dataset.columns == ("x", "side=right", "flag")
    assert dataset.inputs.tolist() == CLEAN_INPUTS
    assert dataset.actions[0].labels == ("a", "b")
    assert dataset.actions[0].action_index.tolist() == [0, 1, 1, 1]
    assert dataset.dropped_row_count == 0
