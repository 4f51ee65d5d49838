"""A common interface to users' agents, which are recognised by their methods."""

import inspect
import reprlib
from annotationlib import Format
from contextlib import suppress
from typing import Any

import numpy as np

from polspace.errors import InputError
from polspace.gym.layout import Layout
from polspace.gym.stable_baselines import get_observation_normalizer
from polspace.io.columns import Array
from polspace.user_code import wrap_user_errors


class Actor:
    """Calls a user's agent, and validates its actions.

    Args:
        agent: A function of the observation, an object with `predict`, a cloned policy, or a class of one.
        layout: The environment's columns.
        rng: The source of a cloned policy's randomness.
        deterministic: Whether to pass `deterministic=True` to the agent.

    Raises:
        InputError: If `agent` is none of these, does not accept `deterministic`, or is a Stable-Baselines3
            model that lacks its normalisation statistics.
    """

    def __init__(
        self, agent: Any, layout: Layout, rng: np.random.Generator, deterministic: bool = False
    ) -> None:
        if isinstance(agent, type):
            with wrap_user_errors("Creating the agent without arguments"):
                agent = agent()
        if hasattr(agent, "bind_to_layout"):
            agent = agent.bind_to_layout(layout, rng)
        self._predict, self._layout = getattr(agent, "predict", agent), layout
        if not callable(self._predict):
            raise InputError(
                f"An agent is a function of the observation, or has `predict`; a {type(agent).__name__} is "
                "neither."
            )
        # The agent may be a model, or its bound method `model.predict`.
        self._normalize = get_observation_normalizer(getattr(self._predict, "__self__", agent))
        parameters: Any = ()
        with suppress(ValueError):  # a compiled function may have no signature
            parameters = inspect.signature(self._predict, annotation_format=Format.STRING).parameters
        if deterministic and "deterministic" not in parameters:
            raise InputError("`deterministic=True` needs an agent with a parameter named 'deterministic'.")
        self._keywords = {"deterministic": True} if deterministic else {}
        # Stable-Baselines3's convention for passing a recurrent policy its hidden state.
        self._is_recurrent = "state" in parameters and "episode_start" in parameters
        self._hidden_state = None
        self._needs_batch_axis: bool | None = None

    def __call__(self, observation: Any, is_episode_start: bool) -> list[Array]:
        """Return the agent's action for `observation`, as one flat array per leaf of the action space.

        Raises:
            InputError: If the agent raises an exception, or returns an invalid action.
        """
        with wrap_user_errors("The agent"):
            if self._normalize is not None:
                observation = self._normalize(observation)
            output = self._query_agent(observation, is_episode_start)
        # A pair is either an action of a Tuple space, or (action, hidden state).
        is_pair = isinstance(output, tuple) and len(output) == 2
        for action in (output, output[0]) if is_pair else (output,):
            with suppress(ValueError, TypeError, LookupError):
                components = self._layout.flatten_action(action)
                self._hidden_state = output[1] if action is not output else None
                return components
        spaces = ", ".join(str(leaf.space) for leaf in self._layout.action)
        output_text = " ".join(reprlib.repr(output).split())
        raise InputError(f"The agent returned {output_text}, which is not an action of {spaces}.")

    def _query_agent(self, observation: Any, is_episode_start: bool) -> Any:
        keywords: dict[str, Any] = dict(self._keywords)
        if self._is_recurrent:
            keywords["state"] = None if is_episode_start else self._hidden_state
            keywords["episode_start"] = np.array([is_episode_start])
        if self._needs_batch_axis:
            return self._predict(np.reshape(observation, (1, *(np.shape(observation) or (1,)))), **keywords)
        is_first_call, self._needs_batch_axis = self._needs_batch_axis is None, False
        try:
            return self._predict(observation, **keywords)
        except (ValueError, AssertionError) as unbatched_error:
            # The `predict` of scikit-learn, Keras and d3rlpy accepts only batches.
            if not is_first_call or getattr(self._predict, "__name__", "") != "predict":
                raise
            self._needs_batch_axis = True
            with suppress(Exception):
                return self._query_agent(observation, is_episode_start)
            raise unbatched_error
