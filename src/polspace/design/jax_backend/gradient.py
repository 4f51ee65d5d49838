"""The `gradient` objective for a JAX environment (Metelli, Manneschi and Restelli, 2022).

It is ‖∇J(θ; ω)‖² − ζ √(d₂ / n). ∇J is the policy gradient on one feature's weights, at the agent's fitted
policy θ. It is estimated by importance sampling from n episodes under an earlier configuration, and d₂ is the
exponentiated Rényi-2 divergence from that configuration.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.design import search
from polspace.design.jax_backend.surrogate import extract_weights
from polspace.design.state import StudyState
from polspace.design.strategies.gradient import count_attempts
from polspace.envs.base import Environment
from polspace.envs.simulation.rollouts import Episodes, LinearWeights, simulate_episodes
from polspace.envs.simulation.simulator import Simulator, draw_key
from polspace.envs.simulation.training import compute_weighted_scores

ITERATION_COUNT = 150
LEARNING_RATE = 0.01
DIVERGENCE_PENALTY = 0.125
"""ζ."""
EPISODE_COUNT = 500
"""n."""


def maximize_gradient(
    simulator: Simulator, state: StudyState, feature: str, rng: np.random.Generator
) -> FloatArray:
    """Return the configuration, of shape (config_size,), that maximises the objective for `feature`."""
    env = simulator.env
    # A feature's first attempt starts from the first round, and each later one from the previous attempt.
    round_index = -1 if count_attempts(state, feature) else 0
    policy, _ = extract_weights(env, state.results[round_index])
    feature_index = list(env.features).index(feature)
    if not (hasattr(env, "log_reset") or hasattr(env, "log_step")):
        # Without densities there are no importance weights, so each configuration is simulated.
        objective = partial(simulator.map_batch, _estimate_squared_gradient, (policy, feature_index), rng=rng)
        return search.maximize_objective(objective, env.config, rng)
    initial_config = np.array(state.proposals[round_index].config, np.float32)
    run_ascent = simulator.compile_function(_run_gradient_ascent)
    config = np.asarray(run_ascent(policy, feature_index, initial_config, draw_key(rng)), float)
    return search.round_config(np.where(np.isfinite(config), config, initial_config), env.config)


def compute_log_density(env: Environment, episodes: Episodes, config: Array) -> Array:
    """Compute each episode's log-density under `config`, without the terms that do not depend on `config`.

    Returns:
        Shape (episode_count,).
    """
    log_density = jnp.zeros(episodes.alive.shape[1])
    if log_reset := getattr(env, "log_reset", None):
        initial_states = jax.tree.map(lambda leaf: leaf[0], episodes.states)
        log_density += jax.vmap(log_reset, (-1, None))(initial_states, config)
    if log_step := getattr(env, "log_step", None):
        batched_log_step = jax.vmap(jax.vmap(log_step, (-1, -1, -1, None)), (0, 0, 0, None))
        step_log_densities = batched_log_step(episodes.states, episodes.actions, episodes.next_states, config)
        log_density += jnp.where(episodes.alive, step_log_densities, 0).sum(axis=0)
    return log_density


def _compute_episode_gradients(env: Environment, episodes: Episodes, feature_index: Array) -> Array:
    """Estimate the gradient on a feature's weights from each episode: (output_count, episode_count)."""
    weighted_scores = compute_weighted_scores(episodes, env.discount, env.learner.credit)
    return (weighted_scores * episodes.features[:, feature_index, None]).sum(axis=0)


def _run_gradient_ascent(
    env: Environment, policy: LinearWeights, feature_index: Array, initial_config: Array, prng_key: Array
) -> Array:
    """Maximise the importance-sampled objective by Adam, projected onto the bounds of ω."""
    episodes = simulate_episodes(env, policy, initial_config, prng_key, EPISODE_COUNT)
    gradients = _compute_episode_gradients(env, episodes, feature_index)
    initial_log_density = compute_log_density(env, episodes, initial_config)
    optimizer = optax.adam(LEARNING_RATE)

    def compute_loss(config: Array) -> Array:
        # The importance weights are self-normalised, so the sum of their squares is d₂ / n.
        weights = jax.nn.softmax(compute_log_density(env, episodes, config) - initial_log_density)
        return DIVERGENCE_PENALTY * jnp.linalg.norm(weights) - ((gradients @ weights) ** 2).sum()

    def update_config(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        config, optimizer_state = carry
        update, optimizer_state = optimizer.update(jax.grad(compute_loss)(config), optimizer_state)
        return jnp.clip(config + update, np.array(env.config.low), np.array(env.config.high)), optimizer_state

    initial_carry = initial_config, optimizer.init(initial_config)
    return jax.lax.fori_loop(0, ITERATION_COUNT, update_config, initial_carry)[0]


def _estimate_squared_gradient(
    env: Environment, policy: LinearWeights, feature_index: Array, config: Array, prng_key: Array
) -> Array:
    """Estimate ‖∇J‖² from episodes simulated under `config`."""
    episodes = simulate_episodes(env, policy, config, prng_key, EPISODE_COUNT)
    gradients = _compute_episode_gradients(env, episodes, feature_index)
    # Subtract the variance of the mean, or the search would maximise the noise.
    return (gradients.mean(axis=1) ** 2 - gradients.var(axis=1) / EPISODE_COUNT).sum()
