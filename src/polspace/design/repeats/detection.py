"""Deciding whether a log repeats an earlier one, also after sorting, rounding, relabelling or a few edits.

The fingerprints identify exact copies and screen out most other pairs. Only then are values compared.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from polspace.data.dataset import Dataset, DiscreteAction, FloatArray
from polspace.design.repeats import fingerprints, matching
from polspace.design.repeats.fingerprints import Fingerprints
from polspace.errors import NoEvidenceError
from polspace.identification.rounds import identify_round
from polspace.inference.config import Settings
from polspace.io.row_hashes import Hashes, mix_bits

type RepeatKind = Literal["same", "edited", "overlap"]
"""The logs hold the same decisions; they have equal length and differ in a few; or they share some."""

MAX_EDITED_FRACTION = 1 - fingerprints.MAX_SHARED_RUN_FRACTION ** (1 / fingerprints.SHORT_RUN_LENGTH)
"""2.2%: the fraction of changed answers up to which logs in the same order count as overlapping."""
MAX_ROUNDED_EDIT_COUNT = 3
"""The limit for a rounded copy. Each candidate must be loaded, so the screen has to be selective."""
RETEST_SAMPLE_COUNT = 30
MIN_COPY_Z_SCORE = 3.0


class EarlierLog(NamedTuple):
    """A log that a new one is compared with.

    Attributes:
        fingerprints: Those of its decisions.
        load_dataset: Loads its values. If it returns None, the same action sequence counts as a repeat.
    """

    fingerprints: Fingerprints
    load_dataset: Callable[[], Dataset | None]


def find_repeat(dataset: Dataset, new: Fingerprints, earlier_log: EarlierLog) -> RepeatKind | None:
    """Return how `dataset`, whose fingerprints are `new`, repeats `earlier_log`; None if it does not."""
    old = earlier_log.fingerprints
    if fingerprints.has_same_decisions(new, old):
        return "same"
    has_same_length = len(new) == len(old)
    shared_count = fingerprints.count_shared_rows(new["decision"], old["decision"])
    has_same_sequence = fingerprints.has_same_action_sequence(new, old)
    may_be_permuted = has_same_length and fingerprints.has_same_action_distribution(
        new, old, MAX_ROUNDED_EDIT_COUNT
    )
    if has_same_sequence or may_be_permuted:
        old_dataset = earlier_log.load_dataset()
        if has_same_sequence and (old_dataset is None or matching.has_same_inputs(dataset, old_dataset)):
            return "same" if has_same_length else "overlap"
        if may_be_permuted and old_dataset is not None:
            shared_count = max(shared_count, matching.count_matching_rows(dataset, old_dataset))
            if shared_count == len(new):
                return "same"
    if _is_edited_copy(dataset, new, old, shared_count):
        return "edited" if has_same_length else "overlap"
    return "overlap" if fingerprints.has_overlap(new, old) else None


def _is_edited_copy(dataset: Dataset, new: Fingerprints, old: Fingerprints, shared_count: int) -> bool:
    """Return whether the logs differ in few decisions, and in fewer than a retest of the subject would."""
    min_length, max_length = sorted([len(new), len(old)])
    if shared_count < max(fingerprints.SHORT_RUN_LENGTH, min_length / 2):
        return False
    # Where trials recur, a long log contains the decisions of a short one by chance.
    are_distinct = all(fingerprints.is_mostly_distinct(log["inputs"]) for log in (new, old))
    row_count = min_length if are_distinct else max_length
    edit_count = row_count - shared_count
    if edit_count > max(1, MAX_EDITED_FRACTION * row_count):
        return False
    if len(dataset.actions) > 1 or not isinstance(dataset.actions[0], DiscreteAction):
        return are_distinct
    changed_fractions = _simulate_retests(dataset, new)
    threshold = changed_fractions.mean() - MIN_COPY_Z_SCORE * changed_fractions.std()
    return bool(edit_count / row_count < threshold)


def _simulate_retests(dataset: Dataset, new: Fingerprints) -> FloatArray:
    """Sample the fraction of decisions that change if the subject answers the same trials again.

    This is a parametric bootstrap from the softmax policy fitted to `dataset`, which has one discrete action.
    """
    try:
        policy = identify_round(dataset, Settings(test="wilks"), 1).fitted_policy
    except NoEvidenceError:
        policy = None
    if policy is None:
        return np.zeros(1)
    cumulative_probabilities = policy.predict_mean(dataset).cumsum(axis=1)
    rng = np.random.default_rng(0)  # fixed, so that the same log always gets the same answer

    def sample_decision_hashes() -> Hashes:
        actions = (rng.random((len(new), 1)) > cumulative_probabilities).sum(axis=1)
        return new["inputs"] + mix_bits(actions.astype(np.uint64))

    shared_counts = [
        fingerprints.count_shared_rows(sample_decision_hashes(), sample_decision_hashes())
        for _ in range(RETEST_SAMPLE_COUNT)
    ]
    return 1 - np.array(shared_counts) / len(new)
