"""The `information` objective for a JAX environment: the expected power of the undetected features' tests.

A test's power depends on the feature's weight, and on its Fisher information given the other features. Both
come from a surrogate policy that observes every feature and is briefly trained under each configuration.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from polspace.data.dataset import BoolArray, FloatArray
from polspace.design import acquisition, search
from polspace.design.jax_backend.surrogate import extract_weights
from polspace.design.state import Proposal, StudyState
from polspace.envs.base import Discrete, Environment
from polspace.envs.simulation.rollouts import LinearWeights, compute_score_variances, count_outputs
from polspace.envs.simulation.simulator import Simulator
from polspace.envs.simulation.training import train_policy
from polspace.results import Identification

SURROGATE_EPISODE_COUNT = 100
TRAINING_BUDGET = 6400
"""Iterations × horizon × features for one surrogate, which gives 8 iterations on the grid."""
REPLICATE_COUNT = 4
"""The surrogates trained for each past round, to sample the noncentrality that a used feature had there."""
MAX_LOGIT = 6.0
"""With larger weights the surrogate would be nearly deterministic, and could not learn."""


def maximize_information(
    simulator: Simulator, state: StudyState, rng: np.random.Generator
) -> Proposal | None:
    """Propose the configuration with the most expected detections, or return None if they are too few."""
    env, result = simulator.env, state.latest_result
    is_undetected = np.isin(env.features, state.undetected_features)
    dof = count_outputs(env.actions) - 1 if isinstance(env.actions, Discrete) else count_outputs(env.actions)
    surrogate = _initialize_surrogate(env, result, is_undetected)
    episode_ratio = result.episodes / SURROGATE_EPISODE_COUNT if result else 1.0

    def predict_tests(configs: FloatArray) -> FloatArray:
        """Return the noncentralities and effective episode counts: (2, config_count, undetected_count)."""
        predictions = simulator.map_batch(_simulate_tests, (surrogate,), configs, rng=rng)
        predictions = np.nan_to_num(predictions[..., is_undetected].astype(float), posinf=0.0)
        return episode_ratio * predictions.swapaxes(0, 1)

    def predict_power(configs: FloatArray) -> FloatArray:
        noncentrality, effective_episode_count = predict_tests(configs)
        return acquisition.compute_expected_power(state, noncentrality, dof, effective_episode_count - 1)

    past_configs = np.repeat([proposal.config for proposal in state.proposals], REPLICATE_COUNT, axis=0)
    past_noncentralities = np.split(predict_tests(past_configs)[0], state.round_count)
    use_probabilities = acquisition.compute_use_probabilities(state, past_noncentralities)
    if use_probabilities.sum() < acquisition.MIN_EXPECTED_DETECTIONS:
        return None
    config = search.maximize_objective(
        lambda configs: predict_power(configs) @ use_probabilities, env.config, rng
    )
    power = predict_power(np.tile(config, (2 * REPLICATE_COUNT, 1))).mean(axis=0)
    return acquisition.build_proposal(state, config, power * use_probabilities)


def _initialize_surrogate(
    env: Environment, result: Identification | None, is_undetected: BoolArray
) -> LinearWeights:
    """Return the agent's fitted weights on the detected features, without extreme or insignificant ones."""
    (slopes, intercept), standard_errors = extract_weights(env, result)
    if isinstance(env.actions, Discrete):
        slopes = slopes * ~is_undetected
        return LinearWeights(
            np.clip(slopes, -MAX_LOGIT, MAX_LOGIT), np.clip(intercept, -MAX_LOGIT, MAX_LOGIT)
        )
    return LinearWeights(slopes * (~is_undetected & (np.abs(slopes) > 2 * standard_errors.slopes)), intercept)


def _simulate_tests(env: Environment, initial_weights: LinearWeights, config: Array, key: Array) -> Array:
    """Train the surrogate under `config`, and predict each feature's test from its last batch of episodes.

    Returns:
        Shape (2, feature_count): the noncentrality λ = Σₑ λₑ over the episodes e, and the effective number of
        episodes, λ² / Σₑ λₑ².
    """
    feature_count = len(env.features)
    iteration_count = min(max(TRAINING_BUDGET // (env.horizon * feature_count), 4), 16)
    # A larger step partly compensates for fewer iterations. With more, Adam's noise would exceed the signal.
    step_size = env.learner.step * (env.learner.iterations / iteration_count) ** 0.25
    learner = replace(
        env.learner,
        iterations=iteration_count,
        episodes=SURROGATE_EPISODE_COUNT,
        step=step_size,
        anneal=False,
    )
    surrogate, episodes = train_policy(env, learner, initial_weights, jnp.ones(feature_count), config, key)

    inputs = episodes.features.swapaxes(0, 1).reshape(feature_count, -1)
    output_directions = jnp.eye(len(surrogate.slopes))
    fisher_weights = (
        compute_score_variances(env.actions, episodes, output_directions).sum(axis=1).ravel() + 1e-30
    )
    fisher_weights /= fisher_weights.sum()
    inputs -= env.constant * (inputs @ fisher_weights)[:, None]
    gram = (inputs * fisher_weights) @ inputs.T
    precision = jnp.linalg.inv(gram + jnp.diag(1e-5 * jnp.diag(gram) + 1e-20))
    # A feature's test uses only its residual after a regression on the other features.
    residuals = (precision / jnp.diag(precision)[:, None]) @ inputs
    residuals = residuals.reshape(feature_count, env.horizon, -1).swapaxes(0, 1)
    episode_noncentralities = (
        residuals**2 * compute_score_variances(env.actions, episodes, surrogate.slopes)
    ).sum(axis=0)
    noncentrality = episode_noncentralities.sum(axis=1)
    episode_fractions = episode_noncentralities / (noncentrality[:, None] + 1e-30)
    effective_episode_count = 1 / jnp.maximum((episode_fractions**2).sum(axis=1), 1e-9)
    return jnp.stack([noncentrality, effective_episode_count])
