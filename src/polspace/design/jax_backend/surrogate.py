"""The surrogate policy: the linear policy fitted to a round's log, in the form that the simulator runs."""

import numpy as np

from polspace.envs.base import Discrete, Environment
from polspace.envs.simulation.rollouts import LinearWeights, count_outputs
from polspace.envs.simulation.simulator import get_action_columns
from polspace.models.components import CONSTANT
from polspace.models.fitted import get_linear_policy
from polspace.results import Identification

UNOBSERVED_ACTION_LOGIT = -20.0
"""The intercept of an action that the log never contains."""


def extract_weights(env: Environment, result: Identification | None) -> tuple[LinearWeights, LinearWeights]:
    """Return the fitted weights of `result` and their standard errors; zeros if `result` is None.

    Action labels other than 0, 1, … are mapped to the actions of `env` in order.
    """
    policy = get_linear_policy(result.fitted_policy if result else None)
    is_discrete, output_count = isinstance(env.actions, Discrete), count_outputs(env.actions)
    if is_discrete:
        labels, output_names = list(result.actions if result else ()), list(map(str, range(output_count)))
    else:
        labels, output_names = policy.outputs, list(get_action_columns(env))
    if set(labels) <= set(output_names):
        output_indices = [output_names.index(label) for label in labels]
    else:
        labels = labels[: len(output_names)]
        output_indices = list(range(len(labels)))
    estimates = np.zeros((2, output_count, len(env.features) + 1), np.float32)
    if output_indices and is_discrete:
        estimates[0, :, -1] = UNOBSERVED_ACTION_LOGIT
    estimates[:, output_indices] = np.array(policy.get_coefficients([*env.features, CONSTANT], labels)).mT
    values, standard_errors = (LinearWeights(matrix[:, :-1], matrix[:, -1:]) for matrix in estimates)
    return values, standard_errors
