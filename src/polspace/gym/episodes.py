"""Running an agent in a Gymnasium environment, and converting its steps to a table."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from polspace.errors import InputError
from polspace.gym.layout import OUTCOME_COLUMNS, Env, Layout
from polspace.io.columns import Array
from polspace.user_code import wrap_user_errors

ActionFunction = Callable[[Any, bool], list[Array]]
"""Maps an observation, and whether it is the first of an episode, to one flat array per action leaf."""
DEFAULT_MAX_STEPS = 10_000
"""The step limit of an episode. Some environments never end one."""


class Step(NamedTuple):
    """One decision. `observation` and `action` have one flat array per leaf of their space."""

    episode: int
    step: int
    observation: list[Array]
    action: list[Array]
    reward: float
    terminated: bool
    truncated: bool


def iter_steps(
    env: Env,
    layout: Layout,
    select_action: ActionFunction,
    rng: np.random.Generator,
    max_steps: int = DEFAULT_MAX_STEPS,
    reset_options: dict[str, Any] | None = None,
) -> Iterator[Step]:
    """Yield the steps of an endless sequence of episodes.

    Args:
        env: The environment.
        layout: Its columns.
        select_action: The agent. Each observation is copied before the agent can modify it.
        rng: The source of the environment's seeds.
        max_steps: The number of steps after which an episode is truncated.
        reset_options: Passed to `env.reset`.

    Raises:
        InputError: If the environment or the agent raises an exception.
    """
    env.action_space.seed(int(rng.integers(2**31)))
    with wrap_user_errors("The environment"):
        for episode in count():
            observation, _ = env.reset(seed=int(rng.integers(2**31)), options=reset_options)
            for step in range(max_steps):
                flat_observation = layout.flatten_observation(observation)
                action = select_action(observation, step == 0)
                observation, raw_reward, terminated, truncated, _ = env.step(layout.unflatten_action(action))
                truncated = bool(truncated) or (step + 1 == max_steps and not terminated)
                reward = float(np.asarray(raw_reward).item())
                yield Step(episode, step, flat_observation, action, reward, bool(terminated), truncated)
                if terminated or truncated:
                    break


def iter_episode_tables(
    steps: Iterator[Step],
    layout: Layout,
    episode_count: int,
    progress: Callable[[int, int], object] | None = None,
) -> Iterator[dict[str, Array]]:
    """Yield a table for each of the first `episode_count` episodes as it ends, since a `Step` takes 1 kB.

    Raises:
        InputError: If a reward is not finite.
    """
    episode_steps, completed_count = [], 0
    for step in steps:
        episode_steps.append(step)
        if step.terminated or step.truncated:
            table = _build_table(episode_steps, layout)
            if not np.isfinite(table["reward"]).all():
                raise InputError("The environment gave a reward that is not finite. Check its step.")
            yield table
            episode_steps, completed_count = [], completed_count + 1
            if progress:
                progress(completed_count, episode_count)
            if completed_count == episode_count:
                return


def concatenate_tables(tables: list[dict[str, Array]]) -> dict[str, Array]:
    """Concatenate the rows of tables that have the same columns."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def list_columns(layout: Layout) -> list[str]:
    """Return the header of an episode's table."""
    return ["episode", "step", *layout.features, *layout.actions, *OUTCOME_COLUMNS]


def _build_table(steps: list[Step], layout: Layout) -> dict[str, Array]:
    episode_numbers, step_numbers, observations, actions, *outcomes = zip(*steps, strict=True)
    return {
        "episode": np.array(episode_numbers),
        "step": np.array(step_numbers),
        **layout.build_columns(observations, actions),
        **dict(zip(OUTCOME_COLUMNS, map(np.array, outcomes), strict=True)),
    }
