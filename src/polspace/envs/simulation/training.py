"""Policy gradient training of a policy that observes a subset of the features.

The estimator is G(PO)MDP with a baseline: Baxter and Bartlett, "Infinite-horizon policy-gradient estimation",
Journal of Artificial Intelligence Research 15, 2001.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from polspace.envs.base import Environment, Learner
from polspace.envs.simulation.rollouts import (
    Episodes,
    LinearWeights,
    NeuralWeights,
    Policy,
    count_outputs,
    simulate_episodes,
)


def compute_weighted_scores(episodes: Episodes, discount: float, credit: float = 1.0) -> Array:
    """Multiply each decision's score by its advantage, Gₜ − bₜ.

    The return is Gₜ = Σ_{k ≥ t} credit^(k − t) · discount^k · rₖ. The baseline bₜ is the mean Gₜ of the other
    episodes that reached step t, so it adds no bias.

    Returns:
        Shape (horizon, output_count, episode_count); 0 after an episode's end.
    """
    steps = np.arange(len(episodes.rewards))
    reward_weights = np.triu(credit ** np.abs(steps - steps[:, None]) * discount**steps)
    returns = reward_weights @ episodes.rewards
    other_episode_count = jnp.maximum(episodes.alive.sum(axis=1, keepdims=True) - 1, 1)
    advantage = returns - (returns.sum(axis=1, keepdims=True) - returns) / other_episode_count
    return episodes.scores * (advantage * episodes.alive)[:, None]


def estimate_policy_gradient[P: Policy](
    policy: P, episodes: Episodes, discount: float, credit: float = 1.0
) -> P:
    """Estimate the gradient of the expected return as the mean over `episodes` of Σₜ ∇log π(aₜ|sₜ) (Gₜ − bₜ).

    Returns:
        The gradient with respect to the weights of `policy`, with the same structure and shapes.
    """
    output_gradients = compute_weighted_scores(episodes, discount, credit) / episodes.alive.shape[1]

    def compute_surrogate_objective(weights: P) -> Array:
        return jnp.vdot(output_gradients, jax.vmap(weights.compute_outputs)(episodes.features))

    return jax.grad(compute_surrogate_objective)(policy)


def initialize_policy(env: Environment, config: Array, key: Array) -> Policy:
    """Return the untrained policy that `env.learner` specifies, under `config` of shape (config_size,)."""
    intercept, hidden_size = jnp.zeros((count_outputs(env.actions), 1)), env.learner.hidden
    if env.learner.start is not None:
        intercept += jnp.reshape(env.learner.start(config), (-1, 1))
    output_layer = LinearWeights(jnp.zeros((len(intercept), hidden_size or len(env.features))), intercept)
    if not hidden_size:
        return output_layer
    # Random initialisation breaks the symmetry between the hidden units.
    hidden_slopes = jax.random.normal(key, (hidden_size, len(env.features)))
    return NeuralWeights(LinearWeights(hidden_slopes, jnp.zeros((hidden_size, 1))), output_layer)


def train_policy[P: Policy](
    env: Environment, learner: Learner, initial_policy: P, feature_mask: Array, config: Array, key: Array
) -> tuple[P, Episodes]:
    """Maximise the expected return − learner.cost · ‖weights‖² / 2 with Adam.

    Args:
        env: The environment.
        learner: The hyperparameters.
        initial_policy: The weights to start from.
        feature_mask: Shape (feature_count,). The weights of features where it is 0 are not updated.
        config: ω, with shape (config_size,).
        key: A PRNG key.

    Returns:
        The trained policy, and the episodes of the last iteration.
    """
    optimizer = optax.adam(
        optax.linear_schedule(learner.step, 0, learner.iterations) if learner.anneal else learner.step
    )

    def run_iteration(
        carry: tuple[P, optax.OptState], key: Array
    ) -> tuple[tuple[P, optax.OptState], Episodes]:
        policy, optimizer_state = carry
        episodes = simulate_episodes(env, policy, config, key, learner.episodes)
        return_gradient = estimate_policy_gradient(policy, episodes, env.discount, learner.credit)
        penalized_weights = policy.apply_mask(feature_mask, keep_intercept=False)
        loss_gradient = jax.tree.map(
            lambda weight, gradient: learner.cost * weight - gradient, penalized_weights, return_gradient
        )
        updates, optimizer_state = optimizer.update(
            loss_gradient.apply_mask(feature_mask, env.constant), optimizer_state
        )
        return (optax.apply_updates(policy, updates), optimizer_state), episodes

    keys = jax.random.split(key, learner.iterations)
    (policy, _), episodes = jax.lax.scan(
        run_iteration, (initial_policy, optimizer.init(initial_policy)), keys
    )
    return policy, jax.tree.map(lambda leaf: leaf[-1], episodes)
