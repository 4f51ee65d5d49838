"""Inference across subjects from their individual verdicts."""

from scipy import special


def compute_population_p_value(used_count: int, tested_count: int, alpha: float) -> float:
    """Test the null hypothesis that no subject uses a feature.

    Under it, each of `tested_count` independent subjects has the verdict "used" with probability at most
    `alpha`, so the p-value is P(Binomial(tested_count, alpha) ≥ used_count), a one-sided binomial test.
    """
    return float(special.bdtrc(used_count - 1, tested_count, alpha))
