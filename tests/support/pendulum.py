"""Gymnasium's Pendulum as a configurable task, with gravity as ω, and a linear feedback controller for it."""

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

import polspace

FEATURE_NAMES = ["cos_theta", "sin_theta", "angular_velocity", "gauge"]
GRAVITY_CONFIG = polspace.Config(default=[0.0], low=[0.0], high=[10.0])


def make_environment(config):
    """Return a Pendulum with gravity `config[0]`, whose fourth observation, `gauge`, is white noise."""
    env = gymnasium.make("Pendulum-v1", g=config[0], max_episode_steps=50)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    return TransformObservation(
        env, lambda observation: np.array([*observation, env.np_random.normal()], "f"), space
    )


def make_controller_factory(rng):
    """Return an `adapt` callback for `GymTask`, whose policies have Gaussian action noise.

    The controller damps the angular velocity and compensates for gravity, so it uses `sin_theta` only if
    gravity is not 0. It never uses `cos_theta` or `gauge`.
    """

    def make_controller(env, config):
        return lambda observation: [
            -0.15 * config[0] * observation[1] - 0.1 * observation[2] + 0.3 * rng.normal()
        ]

    return make_controller
