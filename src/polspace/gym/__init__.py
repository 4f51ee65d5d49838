"""Gymnasium support. Importing this registers the built-in environments, as `polspace/grid-v0` and so on."""

import gymnasium

from polspace.envs.builtin import BUILTIN_ENVIRONMENTS

for _name, _reference in BUILTIN_ENVIRONMENTS.items():
    gymnasium.register(f"polspace/{_name}-v0", "polspace.gym.adapter:Adapter", kwargs={"env": _reference})
