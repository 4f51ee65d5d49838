"""Driving on a curved road with four range sensors.

The road is a quadratic Bézier curve, and `config[0]` is the x offset of its middle control point.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from polspace.data.dataset import FloatArray
from polspace.envs.base import Config, Continuous, Environment, Learner

ROAD_LENGTH = 500.0
ROAD_HALF_WIDTH = 50.0
START_Y = 25.0
MAX_SPEED = 6.0
MAX_ACCELERATION = 0.5
MAX_STEERING_ANGLE = np.pi / 64
CORNER_DISTANCE = 25.0
CORNER_ANGLES = np.pi * np.array([1, -1, 5, -5]) / 6
SENSOR_ANGLES = np.pi * np.array([1 / 4, 1 / 6, -1 / 6, -1 / 4])
"""Angles to the left of the car's axis."""
SENSOR_RANGE = 150.0
SENSOR_NOISE_STD = 0.1
CRASH_REWARD = -25.0

State = tuple[Array, Array]


class Car(Environment):
    """The state is (x, y, heading from the x axis, speed) and the sensor readings, each of shape (4,).

    The action is (throttle, steering), each clipped to ±1. The reward is the speed as a share of `MAX_SPEED`.
    If a corner of the car leaves the road, the reward is `CRASH_REWARD` and the episode ends.
    """

    features = ("speed", "left_outer", "left_inner", "right_inner", "right_outer")
    actions = Continuous(2, noise=0.1**0.5)
    config = Config(default=[100.0], low=[-200.0], high=[200.0])
    feature_range = (0.0, 1.0)
    horizon = 100
    discount = 0.996
    learner = Learner(iterations=150, episodes=100, step=0.05, hidden=4)

    def reset(self, key: Array, config: Array) -> State:
        return _read_sensors(key, jnp.array([0.0, START_Y, np.pi / 2, 0.0]), config[0])

    def step(self, key: Array, state: State, action: Array, config: Array) -> tuple[State, Array, Array]:
        x, y, heading, speed = state[0]
        throttle, steering = jnp.clip(action, -1, 1)
        speed = jnp.clip(speed + MAX_ACCELERATION * throttle, 0, MAX_SPEED)
        relative_speed = speed / MAX_SPEED
        # The gain rises from 0 at rest to 1 at a tenth of the top speed, and then falls by 27%.
        steering_gain = jnp.where(relative_speed < 0.1, 10 * relative_speed, 1 - 0.3 * (relative_speed - 0.1))
        heading += MAX_STEERING_ANGLE * steering * steering_gain
        x, y = x + speed * jnp.cos(heading), y + speed * jnp.sin(heading)
        corner_x = CORNER_DISTANCE * jnp.cos(heading + CORNER_ANGLES)
        corner_y = CORNER_DISTANCE * jnp.sin(heading + CORNER_ANGLES)
        crashed = (jnp.abs(_compute_offset(x + corner_x, y + corner_y, config[0])) > ROAD_HALF_WIDTH).any()
        next_state = _read_sensors(key, jnp.stack([x, y, heading, speed]), config[0])
        return next_state, jnp.where(crashed, CRASH_REWARD, relative_speed), crashed

    def observe(self, state: State) -> Array:
        kinematics, sensor_readings = state
        return jnp.append(kinematics[3] / MAX_SPEED, sensor_readings)

    def draw(self, axes: Any, config: FloatArray) -> None:
        y = np.linspace(0, ROAD_LENGTH, 50)
        centre = -_compute_offset(0.0, y, config[0])
        axes.fill_between(y, centre - ROAD_HALF_WIDTH, centre + ROAD_HALF_WIDTH, color="0.8", lw=0)
        axes.plot(y, centre, "w--")
        axes.plot(START_Y, 0, ">", ms=9)
        axes.set(xlabel="y", ylabel="x", ylim=(160, -160), aspect="equal")


def _compute_offset(x: Any, y: Any, control_offset: Any) -> Any:
    """Return the x offset from the centre line: the Bézier curve, extended as a parabola past its ends."""
    return x - 2 * control_offset * y / ROAD_LENGTH * (1 - y / ROAD_LENGTH)


def _read_sensors(key: Array, car: Array, control_offset: Array) -> State:
    """Return `car` with its sensor readings. Along a ray, the offset from an edge is a quadratic."""
    x, y, heading, _ = car
    ray_x, ray_y = jnp.cos(heading + SENSOR_ANGLES), jnp.sin(heading + SENSOR_ANGLES)
    quadratic = 2 * control_offset * (ray_y / ROAD_LENGTH) ** 2
    linear = ray_x - 2 * control_offset * ray_y / ROAD_LENGTH * (1 - 2 * y / ROAD_LENGTH)
    constant = _compute_offset(x, y, control_offset) + jnp.array([[-ROAD_HALF_WIDTH], [ROAD_HALF_WIDTH]])
    discriminant = linear**2 - 4 * quadratic * constant
    # This form of the quadratic formula also holds on a straight road, where the quadratic term is 0.
    root = jnp.sqrt(jnp.abs(discriminant))
    distances = 2 * constant / jnp.stack([-linear - root, -linear + root])
    nearest = jnp.where((discriminant >= 0) & (distances >= 0), distances, jnp.inf).min(axis=(0, 1))
    noise = SENSOR_NOISE_STD * jax.random.normal(key, SENSOR_ANGLES.shape)
    return car, jnp.clip(jnp.minimum(nearest, 2 * SENSOR_RANGE) / SENSOR_RANGE + noise, 0, 1)
