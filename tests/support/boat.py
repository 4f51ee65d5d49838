# boat.py
import jax
import jax.numpy as jnp

import polspace


class Boat(polspace.Environment):
    """Keep the lateral offset at 0. ω holds the gains of three disturbances: wind, current and swell."""

    features = ("offset", "wind", "current", "swell")
    actions = polspace.Continuous(size=1, noise=0.5)
    config = polspace.Config(default=[0.5, 0, 0], low=[0, 0, 0], high=[1, 1, 1])
    horizon = 10
    discount = 0.9
    learner = polspace.Learner(iterations=100, episodes=500, step=0.05)

    def reset(self, key, config):
        samples = jax.random.normal(key, (4,))
        return {"offset": samples[0], "forces": samples[1:]}

    def step(self, key, state, action, config):
        offset = state["offset"] + action[0] + config @ state["forces"]
        offset = jnp.clip(offset, -5, 5)
        next_state = {"offset": offset, "forces": jax.random.normal(key, (3,))}
        return next_state, -(offset**2), jnp.array(False)

    def observe(self, state):
        return jnp.append(state["offset"], state["forces"])
