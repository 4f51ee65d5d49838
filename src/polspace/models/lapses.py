"""A softmax model with lapses: with probability ε the agent chooses uniformly among the available labels.

    P(action = k) = (1 − ε)·softmax(η)_k + ε / available_count

A plain softmax must shrink its weights to accommodate lapses, and unused inputs then appear to improve its
fit. Reference: Wichmann and Hill (2001), The psychometric function I.
"""

import numpy as np
from scipy import optimize

from polspace.data.dataset import BoolArray, DiscreteAction, FloatArray
from polspace.models.families.categorical import CategoricalFamily, build_logits

MAX_LAPSE_RATE = 0.4
INITIAL_LAPSE_RATE = 0.1
RIDGE = 1e-3


def compute_lapse_ratios(action: DiscreteAction, inputs: FloatArray, dropped_masks: BoolArray) -> FloatArray:
    """Return the likelihood-ratio statistic of each restriction under the lapse model, of shape (set_count,).

    Args:
        action: The discrete action.
        inputs: Standardised inputs, of shape (input_count, row_count), without the constant.
        dropped_masks: Shape (set_count, input_count). True for the inputs that a restriction removes.
    """
    inputs = np.vstack([inputs, np.ones(inputs.shape[1])])
    start = np.append(np.zeros((len(action.labels) - 1) * len(inputs)), INITIAL_LAPSE_RATE)
    full_log_likelihood, full_parameters = _fit_lapse_model(action, inputs, start)
    ratios = []
    for dropped_mask in dropped_masks:
        restricted_inputs = inputs * np.append(~dropped_mask, True)[:, None]
        # The likelihood can have several local maxima. Missing the restricted maximum would inflate the
        # ratio.
        ratios.append(
            2
            * (
                full_log_likelihood
                - max(
                    _fit_lapse_model(action, restricted_inputs, point)[0]
                    for point in (start, full_parameters)
                )
            )
        )
    return np.maximum(ratios, 0.0)


def _fit_lapse_model(
    action: DiscreteAction, inputs: FloatArray, start: FloatArray
) -> tuple[float, FloatArray]:
    """Return the maximum penalised log-likelihood and its parameters: the weights, then the lapse rate."""
    availability_mask = (
        np.ones((len(action.labels), len(action.action_index)), bool)
        if action.availability_mask is None
        else action.availability_mask
    )
    one_hot_action = action.action_index == np.arange(len(availability_mask))[:, None]
    uniform_probability = 1 / availability_mask.sum(axis=0)

    def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
        weights, lapse_rate = point[:-1], point[-1]
        logits = build_logits((weights.reshape(-1, len(inputs)) @ inputs).T, availability_mask.T)
        probabilities = CategoricalFamily().compute_mean(logits).T
        softmax_probability = (probabilities * one_hot_action).sum(axis=0)
        mixture_probability = (
            (1 - lapse_rate) * softmax_probability + lapse_rate * uniform_probability + 1e-12
        )
        weight_gradient = (
            (one_hot_action - probabilities)[1:]
            * ((1 - lapse_rate) * softmax_probability / mixture_probability)
        ) @ inputs.T
        gradient = np.append(
            weight_gradient.ravel() - RIDGE * weights,
            ((uniform_probability - softmax_probability) / mixture_probability).sum(),
        )
        return RIDGE * weights @ weights / 2 - np.log(mixture_probability).sum(), -gradient

    bounds = [*[(None, None)] * (len(start) - 1), (1e-6, MAX_LAPSE_RATE)]
    result = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return -float(result.fun), result.x
