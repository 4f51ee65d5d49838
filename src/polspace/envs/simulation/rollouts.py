"""Policy rollouts. The episode axis is last in every array, which suits SIMD."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from polspace.envs.base import Continuous, Discrete, Environment, State


class LinearWeights(NamedTuple):
    """A linear policy, in NumPy or JAX arrays. An output is an action's logit, or one dimension of the mean.

    Attributes:
        slopes: Shape (output_count, feature_count).
        constant: The intercepts, with shape (output_count, 1).
    """

    slopes: Any
    constant: Any

    def compute_outputs(self, features: Array) -> Array:
        """Map `features` (feature_count, episode_count) to outputs (output_count, episode_count)."""
        return self.slopes @ features + self.constant

    def apply_mask(self, feature_mask: Array, keep_intercept: bool) -> LinearWeights:
        """Return a copy with zero slopes where `feature_mask`, of shape (feature_count,), is 0."""
        return LinearWeights(self.slopes * feature_mask, self.constant * keep_intercept)


class NeuralWeights(NamedTuple):
    """A policy with one hidden layer of tanh units, and the methods of `Weights`."""

    hidden_layer: LinearWeights
    output_layer: LinearWeights

    def compute_outputs(self, features: Array) -> Array:
        return self.output_layer.compute_outputs(jnp.tanh(self.hidden_layer.compute_outputs(features)))

    def apply_mask(self, feature_mask: Array, keep_intercept: bool) -> NeuralWeights:
        """Mask the hidden layer's inputs. A network always keeps its biases."""
        hidden_layer = self.hidden_layer.apply_mask(feature_mask, keep_intercept=True)
        return NeuralWeights(hidden_layer, self.output_layer)


Policy = LinearWeights | NeuralWeights


class Episodes(NamedTuple):
    """A batch of trajectories. Values after an episode's end are finite padding.

    Attributes:
        states: The state before each step. Each leaf has shape (horizon, ..., episode_count).
        after: The state after each step, with the same shapes.
        features: Shape (horizon, feature_count, episode_count).
        actions: Shape (horizon, episode_count) if discrete, else (horizon, output_count, episode_count).
        scores: The gradient of each action's log-density with respect to the policy's outputs, with shape
            (horizon, output_count, episode_count).
        rewards: Shape (horizon, episode_count); 0 in the padding.
        alive: Shape (horizon, episode_count); False in the padding.
    """

    states: State
    next_states: State
    features: Array
    actions: Array
    scores: Array
    rewards: Array
    alive: Array


def count_outputs(action_space: Discrete | Continuous) -> int:
    """Return the number of outputs of a policy for `action_space`."""
    return action_space.count if isinstance(action_space, Discrete) else action_space.size


def simulate_episodes(
    env: Environment, policy: Policy, config: Array, key: Array, episode_count: int
) -> Episodes:
    """Simulate `episode_count` episodes of `policy` in `env`, under `config` of shape (config_size,)."""
    reset_key, step_key, action_key = jax.random.split(key, 3)
    reset_batch = jax.vmap(env.reset, in_axes=(0, None), out_axes=-1)
    step_batch = jax.vmap(env.step, in_axes=(0, -1, -1, None), out_axes=-1)
    observe_batch = jax.vmap(env.observe, in_axes=-1, out_axes=-1)

    def run_step(
        carry: tuple[State, Array], randomness: tuple[Array, Array]
    ) -> tuple[tuple[State, Array], Episodes]:
        (state, alive), (keys, noise) = carry, randomness
        features = observe_batch(state).astype(float)
        action, score = _sample_actions(env.actions, policy.compute_outputs(features), noise)
        next_state, reward, done = step_batch(keys, state, action, config)
        next_alive = alive & jnp.logical_not(done)
        # A terminated episode keeps its last non-terminal state, on which the environment is defined.
        carried_state = jax.tree.map(lambda new, old: jnp.where(next_alive, new, old), next_state, state)
        transition = Episodes(state, next_state, features, action, score, reward * alive, alive)
        return (carried_state, next_alive), transition

    initial_state = reset_batch(jax.random.split(reset_key, episode_count), config)
    if isinstance(env.actions, Discrete):
        noise = jax.random.uniform(action_key, (env.horizon, episode_count))
    else:
        noise = jax.random.normal(action_key, (env.horizon, env.actions.size, episode_count))
    keys = jax.random.split(step_key, (env.horizon, episode_count))
    return jax.lax.scan(run_step, (initial_state, jnp.ones(episode_count, dtype=bool)), (keys, noise))[1]


def compute_score_variances(
    action_space: Discrete | Continuous, episodes: Episodes, directions: Array
) -> Array:
    """Compute each decision's Fisher information along directions d in the space of the policy's outputs.

    It is the variance of the score along d: ‖d‖² / σ² for a Gaussian policy, and Σₐ pₐ dₐ² − (Σₐ pₐ dₐ)² for
    a softmax policy with probabilities p (McCullagh and Nelder, Generalized Linear Models, 1989).

    Args:
        action_space: The environment's action space.
        episodes: The decisions.
        directions: Shape (output_count, direction_count).

    Returns:
        Shape (horizon, direction_count, episode_count); 0 after an episode's end.
    """
    if isinstance(action_space, Continuous):
        return (directions**2).sum(axis=0)[:, None] / action_space.noise**2 * episodes.alive[:, None]
    probabilities = (jnp.arange(action_space.count)[:, None] == episodes.actions[:, None]) - episodes.scores
    centred = (directions - directions.mean(axis=0)).T
    variance = centred**2 @ probabilities - (centred @ probabilities) ** 2
    return jnp.maximum(variance, 0) * episodes.alive[:, None]


def _sample_actions(
    action_space: Discrete | Continuous, policy_outputs: Array, noise: Array
) -> tuple[Array, Array]:
    """Return the actions and their scores. `noise` is standard normal, or uniform for inverse-CDF draws."""
    if isinstance(action_space, Continuous):
        return policy_outputs + action_space.noise * noise, noise / action_space.noise
    masses = jnp.exp(policy_outputs - policy_outputs.max(axis=0))
    total_mass = masses.sum(axis=0)
    cumulative_mass, action = jnp.zeros_like(total_mass), jnp.zeros(len(noise), dtype=int)
    for mass in masses[:-1]:
        cumulative_mass += mass
        action += noise * total_mass >= cumulative_mass
    return action, (jnp.arange(action_space.count)[:, None] == action) - masses / total_mass
