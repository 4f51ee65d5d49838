"""The categorical (softmax) likelihood. `models.multinomial_likelihood` is its batched linear kernel."""

from dataclasses import dataclass

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray

MIN_LOG_ODDS = -40
"""Odds below exp(-40) do not change a float64 sum, and the floor prevents subnormal values and 0/0."""


@dataclass(frozen=True)
class CategoricalFamily:
    """P(action = k) = exp(η_k) / Σ_j exp(η_j) (McFadden, 1974).

    The predictor η has one logit per label, which is −∞ where the label is unavailable. The action is
    one-hot encoded. Both have the shape (row_count, label_count), with any leading batch axes.
    """

    name: str = "softmax"

    def compute_mean(self, predictor: FloatArray) -> FloatArray:
        """Return the probability of each label, in the shape of `predictor`."""
        odds, _ = _compute_odds(predictor)
        return odds / odds.sum(axis=-1, keepdims=True)

    def compute_log_likelihood(self, predictor: FloatArray, action: FloatArray) -> FloatArray:
        """Return the log-probability of each row's label."""
        odds, max_logit = _compute_odds(predictor)
        # The lower bound makes an unavailable label contribute 0 rather than 0·∞.
        chosen_logit = (action * np.maximum(predictor, np.finfo(predictor.dtype).min)).sum(axis=-1)
        return chosen_logit - max_logit[..., 0] - np.log(odds.sum(axis=-1))

    def compute_derivatives(self, predictor: FloatArray, action: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient, action − p, and the information, diag(p) − pp′."""
        probability = self.compute_mean(predictor)
        information = probability[..., None] * (np.eye(predictor.shape[-1]) - probability[..., None, :])
        return action - probability, information


def build_logits(log_odds: FloatArray, availability_mask: BoolArray | None = None) -> FloatArray:
    """Convert log-odds against the first label to the predictor of `CategoricalFamily`.

    Args:
        log_odds: Shape (..., row_count, label_count − 1).
        availability_mask: Shape (row_count, label_count). By default every label is available.

    Returns:
        Logits of shape (..., row_count, label_count). Each label's values are contiguous in memory, which
        makes reductions over a few labels several times faster.
    """
    logits = np.zeros((*log_odds.shape[:-2], log_odds.shape[-1] + 1, log_odds.shape[-2]), log_odds.dtype).mT
    logits[..., 1:] = log_odds
    if availability_mask is not None:
        np.copyto(logits, -np.inf, where=~availability_mask)
    return logits


def _compute_odds(predictor: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the odds of each label against the most probable one, and that label's logit."""
    max_logit = predictor.max(axis=-1, keepdims=True)
    return np.exp(np.maximum(predictor - max_logit, MIN_LOG_ODDS)), max_logit
