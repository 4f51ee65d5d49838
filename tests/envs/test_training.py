"""The learner against the exact gradient, which dynamic programming gives on the grid."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy import special

import polspace
from polspace.design import backend
from polspace.design.jax_backend.gradient import compute_log_density
from polspace.envs.builtin.grid import Grid
from polspace.envs.simulation.rollouts import LinearWeights, simulate_episodes
from polspace.envs.simulation.training import compute_weighted_scores, estimate_policy_gradient
from tests.support.boat import Boat

STATES = np.array(list(product(range(5), repeat=4)))
INPUTS = np.hstack([(STATES[:, :, None] == np.arange(4)).reshape(625, 16), np.ones((625, 1))])
NEXT_STATES = np.clip(STATES[:, None] + [(-1, 0, 0, 0), (1, 0, 0, 0), (0, -1, 0, 0), (0, 1, 0, 0)], 0, 4)
IS_NON_TERMINAL = (NEXT_STATES[..., :2] != NEXT_STATES[..., 2:]).any(axis=2)


def compute_exact_return(theta, config):
    policy, value = special.softmax(INPUTS @ theta.T, axis=1), np.zeros(625)
    for _ in range(50):
        value = (policy * IS_NON_TERMINAL * (0.98 * value[NEXT_STATES @ [125, 25, 5, 1]] - 1)).sum(axis=1)
    return special.softmax(config.reshape(4, 5), axis=1)[range(4), STATES].prod(axis=1) @ value


def compute_exact_gradient(theta, config):
    perturbations = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    differences = [
        compute_exact_return(theta + perturbation, config)
        - compute_exact_return(theta - perturbation, config)
        for perturbation in perturbations
    ]
    return np.reshape(differences, theta.shape) / 2e-5


def test_policy_gradient_and_importance_weighting_are_unbiased():
    rng, env = np.random.default_rng(0), Grid()
    theta, config = rng.normal(size=(4, 17)) * 0.5, rng.normal(size=20)
    other_config = config + 0.3 * rng.normal(size=20)

    def estimate_gradients(key):
        policy = LinearWeights(theta[:, :16], theta[:, 16:])
        episodes = simulate_episodes(env, policy, config, key, 2000)
        ratio = jax.numpy.exp(
            compute_log_density(env, episodes, other_config) - compute_log_density(env, episodes, config)
        )
        reweighted = (compute_weighted_scores(episodes, 0.98) * ratio) @ episodes.features.mT
        return jax.numpy.hstack(estimate_policy_gradient(policy, episodes, 0.98)), reweighted.sum(
            axis=0
        ) / 2000

    runs = jax.device_get(jax.lax.map(estimate_gradients, jax.random.split(jax.random.key(0), 200)))
    for gradients, expected in zip(
        runs,
        (compute_exact_gradient(theta, config), compute_exact_gradient(theta, other_config)[:, :16]),
        strict=True,
    ):
        z_scores = (gradients.mean(axis=0) - expected) / gradients.std(axis=0) * len(gradients) ** 0.5
        assert np.abs(z_scores).max() < 4
        assert np.linalg.norm(gradients.mean(axis=0) - expected) < 0.05 * np.linalg.norm(expected)


def test_batch_training_compiles_once_and_improves_return():
    simulator, rng, compile_events = backend.resolve_simulator("grid"), np.random.default_rng(0), []
    simulator.train_policies([np.ones(16)], [Grid.config.default], rng)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compile_events.append(event) if "compile" in event else None
    )
    feature_masks, configs = np.vstack([np.ones(16), rng.random((2, 16)) < 0.5]), rng.normal(size=(3, 20))
    trained = simulator.train_policies(feature_masks, configs, rng)
    assert compile_events == []
    assert ((trained.slopes != 0).any(axis=1) == feature_masks).all()
    returns = [
        compute_exact_return(np.hstack([leaf[run] for leaf in trained]), configs[run]) for run in range(3)
    ]
    assert returns[0] > compute_exact_return(np.zeros((4, 17)), configs[0]) / 3
    assert all(returns[run] > compute_exact_return(np.zeros((4, 17)), configs[run]) + 5 for run in range(3))


def test_vectorized_training_matches_sequential_training(monkeypatch):
    simulator, feature_masks, configs = (
        backend.resolve_simulator("cue-task"),
        np.eye(6)[:3],
        np.full((3, 6), 0.5),
    )
    sequential = simulator.train_policies(feature_masks, configs, np.random.default_rng(0))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("polspace.envs.simulation.simulator.BATCH_SIZE_MULTIPLE", 4)
    assert simulator.train_policies(feature_masks, configs, np.random.default_rng(0)).slopes == pytest.approx(
        sequential.slopes, abs=0.01
    )


def test_gaussian_learner_converges_to_closed_form():
    """The best action cancels the offset and each force."""
    env_class = type(
        "LongTrainingBoat", (Boat,), {"learner": polspace.Learner(iterations=600, episodes=300, step=0.1)}
    )
    log = polspace.simulate(env_class, uses="*", config=[0.8, 0.3, 0], episodes=500).table
    inputs = np.column_stack([log[name] for name in ("offset", "wind", "current", "swell")])
    assert np.linalg.lstsq(inputs, log["action"])[0] == pytest.approx([-1, -0.8, -0.3, 0], abs=0.06)


@pytest.mark.parametrize(
    ("env", "actions"), [("minigolf", ["action"]), ("continuous-grid", ["action_0", "action_1"])]
)
def test_continuous_agent_is_linear_in_observed_features(env, actions):
    description = backend.resolve_simulator(env).env
    log = polspace.simulate(env, uses=description.features[::2]).table
    inputs = np.column_stack([np.ones(len(log["step"])), *(log[name] for name in description.features[::2])])
    for name in actions:
        residual = log[name] - inputs @ np.linalg.lstsq(inputs, log[name])[0]
        assert residual.std() == pytest.approx(description.actions.noise, rel=0.1)


def test_uninformative_cues_get_near_zero_weights():
    simulator = backend.resolve_simulator("cue-task")
    feature_masks = [[False] * 3 + [True] * 3] * 4
    slopes = simulator.train_policies(
        feature_masks, [simulator.env.config.default] * 4, np.random.default_rng(0)
    ).slopes
    assert np.abs(slopes).max() < 0.1  # an informative cue has a weight of about 1
