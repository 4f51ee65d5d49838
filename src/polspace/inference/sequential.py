"""Pooling of p-values over the rounds of a study, at a level that holds under optional stopping.

The agent's weights change between rounds, so each round is fitted and tested separately. A feature's
statistic is the truncated product of Zaykin et al. (2002),

    W = Σ log(τ/p_r), over the rounds r with p_r < τ.

W is compared with its null distribution after all R planned rounds. It never decreases as rounds are added,
so stopping early cannot increase the type I error rate.
"""

import numpy as np
from scipy import special

from polspace.data.dataset import FloatArray

MAX_TERM_COUNT = 50
"""The binomial sum stops here. Its mean is 0.5, so the later terms have negligible probability."""


def get_truncation_threshold(planned_round_count: int) -> float:
    """Return τ = 0.5/R.

    An unused feature has on average half a p-value below τ in a whole study, so rounds that are
    uninformative about a feature add little noise to W.
    """
    return 0.5 / planned_round_count


def pool_p_values(p_values: FloatArray, planned_round_count: int) -> FloatArray:
    """Pool each feature's p-values over the completed rounds.

    Under the null hypothesis, K ~ Binomial(R, τ) rounds each add a standard exponential variable to W, so

        P(W ≥ w) = Σ_k P(K = k)·P(Gamma(k, 1) ≥ w), for w > 0.

    Args:
        p_values: (completed_round_count, feature_count).
        planned_round_count: R, fixed before the first round.

    Returns:
        (feature_count,) unadjusted p-values.
    """
    threshold = get_truncation_threshold(planned_round_count)
    statistics = np.log(threshold / np.clip(p_values, 1e-300, threshold)).sum(axis=0)
    counts = np.arange(1, min(planned_round_count, MAX_TERM_COUNT) + 1)[:, None]
    count_probabilities = (
        special.binom(planned_round_count, counts)
        * threshold**counts
        * (1 - threshold) ** (planned_round_count - counts)
    )
    tail_probabilities = (count_probabilities * special.gammaincc(counts, statistics)).sum(axis=0)
    return np.where(statistics > 0, tail_probabilities, 1.0)
