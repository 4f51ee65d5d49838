"""The built-in environments. Each is referenced as `module:attribute`, and imported on demand."""

BUILTIN_ENVIRONMENTS = {
    "grid": "polspace.envs.builtin.grid:Grid",
    "continuous-grid": "polspace.envs.builtin.continuous_grid:ContinuousGrid",
    "minigolf": "polspace.envs.builtin.minigolf:Minigolf",
    "car": "polspace.envs.builtin.car:Car",
    "cue-task": "polspace.envs.builtin.cue_task:CueTask",
}
