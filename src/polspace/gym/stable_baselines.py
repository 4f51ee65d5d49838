"""Observation normalisation for Stable-Baselines3 models, which are recognised without importing the library.

`model.predict` does not normalise. The statistics are in the `VecNormalize` wrapper of the training
environment, which `model.save` omits.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polspace.errors import InputError


def get_observation_normalizer(model: Any) -> Callable[[Any], Any] | None:
    """Return the function that normalised the observations of `model` in training, or None if there was none.

    The function does not update the running statistics.

    Raises:
        InputError: If `model` was trained under `VecNormalize`, and loaded without it.
    """
    if not hasattr(model, "get_vec_normalize_env"):
        return None
    if (wrapper := model.get_vec_normalize_env()) is not None:
        return wrapper.normalize_obs
    if _is_trained_with_vec_normalize(model):
        name = type(model).__name__
        raise InputError(
            f"This {name} model was trained under VecNormalize, but loaded without those statistics. Load it "
            f"as {name}.load(path, env=VecNormalize.load(statistics_path, vec_env)). If it needs no "
            "normalisation, pass a function that calls its predict as `agent`."
        )
    return None


def _is_trained_with_vec_normalize(model: Any) -> bool:
    """Look for the traces of `VecNormalize` in the last observations, which `model.save` keeps."""
    original = getattr(model, "_last_original_obs", None)
    if original is None:
        return False
    if not hasattr(model, "replay_buffer"):
        # On-policy algorithms store an original observation only under VecNormalize.
        return True
    # Off-policy algorithms always store one, so only an impossible policy input is evidence.
    policy_input = getattr(model, "_last_obs", None)
    if policy_input is None:
        return False
    space = model.observation_space
    if isinstance(original, Mapping):
        return any(_is_rescaled(policy_input[key], original[key], space[key]) for key in original)
    return _is_rescaled(policy_input, original, space)


def _is_rescaled(policy_input: Any, original: Any, space: Any) -> bool:
    """Return whether `policy_input` was cast to float32 or left the bounds, unlike `original`."""
    if not hasattr(space, "low"):
        return False

    def is_within_bounds(batch: Any) -> bool:
        return bool(np.all((space.low <= batch) & (batch <= space.high)))

    is_cast = policy_input.dtype == np.float32 != original.dtype
    return is_cast or (is_within_bounds(original) and not is_within_bounds(policy_input))
