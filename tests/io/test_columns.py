"""Integer coding of column values and of groups."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polspace.io.columns import compute_group_indices, factorize


@given(st.lists(st.sampled_from([-3, 0, 1, 2, 5, 0.5, 1e18]), min_size=1, max_size=30))
def test_factorize_matches_numpy_unique(values):
    for actual, expected in zip(
        factorize(np.array(values)), np.unique(values, return_inverse=True), strict=True
    ):
        assert actual.tolist() == expected.tolist()


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 3)), min_size=1, max_size=30))
def test_groups_are_numbered_in_order_of_first_appearance(pairs):
    unique_pairs = list(dict.fromkeys(pairs))
    assert compute_group_indices(*np.array(pairs).T).tolist() == [unique_pairs.index(pair) for pair in pairs]
