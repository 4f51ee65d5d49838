"""`polspace.record`: logging any agent's decisions in any Gymnasium environment."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from polspace.data.column_spec import Names
from polspace.errors import InputError, validate_count
from polspace.gym import episodes as gym_episodes
from polspace.gym.agents import Actor
from polspace.gym.layout import Layout
from polspace.io import writer
from polspace.io.atomic import Destination
from polspace.io.columns import Array
from polspace.report import studies, text
from polspace.results import Simulation
from polspace.user_code import import_user_module, import_user_object, wrap_user_errors


@dataclass(frozen=True, repr=False)
class Recording(Simulation):
    """A log of a Gymnasium environment.

    Attributes:
        options: The keyword arguments of `identify` that describe the table.
        out: The file that the table was written to, if any.
    """

    options: dict[str, Any]
    out: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document."""
        return super().to_dict() | {"options": self.options, "out": self.out}

    def __repr__(self) -> str:
        return "\n".join(
            [super().__repr__(), *map(text.to_printable, studies.describe_next_command(self.to_dict()))]
        )


def record(
    env: object,
    *,
    agent: object,
    episodes: int = 100,
    names: Names | None = None,
    deterministic: bool = False,
    max_steps: int = gym_episodes.DEFAULT_MAX_STEPS,
    make_with: Mapping[str, Any] | None = None,
    config: ArrayLike | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Recording:
    """Log an agent's decisions in a Gymnasium environment.

    Args:
        env: A Gymnasium ID or environment; or a function that makes one, or its `module:attribute`.
        agent: A function of the observation, anything with `predict`, a clone, or its `module:attribute`.
        episodes: The number of episodes to log.
        names: One name per number in the observation.
        deterministic: Passed to an agent that accepts it, as those of Stable-Baselines3 do.
        max_steps: The number of steps after which an episode is truncated.
        make_with: Keyword arguments for creating the environment, such as `{"g": 5.0}`.
        config: ω, for one of polspace's own environments.
        seed: The environment's random seed. It does not seed the agent.
        out: A file to write: CSV or TSV (also gzipped), Parquet or JSON lines.
        overwrite: Whether to replace `out` even if it is not a log with the same columns.
        progress: Called with the number of completed episodes and `episodes`.

    Returns:
        The log, with one row per decision.

    Raises:
        InputError: If an argument is invalid, or the agent or the environment raises an exception. After any
            exception, including an interrupt, the finished episodes are in its `recording` attribute. They
            are saved to `out` or, if that exists, to a new file beside it, which the message or a note names.
    """
    validate_count(episodes, "episodes")
    validate_count(max_steps, "max_steps")
    validate_count(seed, "seed", minimum=0)
    if out is not None:
        writer.create_log_destination(out, None, overwrite).validate_path()
    episode_tables: list[dict[str, Array]] = []
    try:
        with _open_environment(env, make_with or {}) as gym_env:
            layout = Layout(gym_env, names)
            if out is not None:
                writer.create_log_destination(
                    out, gym_episodes.list_columns(layout), overwrite
                ).validate_path()
            if config is not None and not type(gym_env.unwrapped).__module__.startswith("polspace."):
                raise InputError("`config` is for polspace's own environments. Use `make_with`.")
            rng = np.random.default_rng(seed)
            actor = Actor(
                import_user_object(agent) if isinstance(agent, str) else agent, layout, rng, deterministic
            )
            reset_options = None if config is None else {"config": config}
            steps = gym_episodes.iter_steps(gym_env, layout, actor, rng, max_steps, reset_options)
            for episode_table in gym_episodes.iter_episode_tables(steps, layout, episodes, progress):
                episode_tables.append(episode_table)
        table = gym_episodes.concatenate_tables(episode_tables)
        if out is not None:
            writer.write_table(table, writer.create_log_destination(out, list(table), overwrite))
    except BaseException as error:
        if episode_tables:
            table = gym_episodes.concatenate_tables(episode_tables)
            _save_finished_episodes(
                Recording(table, len(episode_tables), layout.get_identify_options(), None), out, error
            )
        raise
    return Recording(table, int(episodes), layout.get_identify_options(), None if out is None else str(out))


def _save_finished_episodes(
    recording: Recording, out: str | os.PathLike[str] | None, error: BaseException
) -> None:
    """Attach `recording` to `error`, write it without replacing any file, and add that to the message."""
    if recording.episodes == 1:
        subject, verb = "The finished episode", "is"
    else:
        subject, verb = f"The {recording.episodes:,} finished episodes", "are"
    if out is None:
        message = f"{subject} {verb} in this exception's attribute 'recording'."
    else:
        path = _find_unused_path(Path(out))
        destination = Destination(
            path, "out", "these episodes", lambda _: False, sources=[Path(out).expanduser()]
        )
        try:
            writer.write_table(recording.table, destination)
        except InputError as write_error:
            message = f"{subject} could not be saved. {write_error}"
        else:
            recording, message = replace(recording, out=str(path)), f"{subject} {verb} saved in {path}."
    vars(error)["recording"] = recording
    if type(error) is InputError:
        error.args = (f"{error} {message}",)
    else:
        error.add_note(message)


def _find_unused_path(path: Path) -> Path:
    """Return the first of log.csv, log.partial-1.csv, log.partial-2.csv, … that does not exist."""
    suffix, gzipped = writer.parse_format(path)
    suffix += ".gz" if gzipped else ""
    stem, candidate, number = path.name[: -len(suffix)], path, 0
    while os.path.lexists(candidate.expanduser()):
        number += 1
        candidate = path.with_name(f"{stem}.partial-{number}{suffix}")
    return candidate


@contextmanager
def _open_environment(env: Any, keywords: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the environment that `env` specifies, and close it afterwards if it was created here."""
    if isinstance(env, str) and ":" in env:
        module, _, name = env.rpartition(":")
        if name.isidentifier():
            env = import_user_object(env)
        else:
            # In Gymnasium's `module:ID` syntax, importing the module registers the ID.
            import_user_module(module)
            env = name
    if not (isinstance(env, str) or callable(env)):
        if keywords:
            raise InputError(
                "`make_with` needs an ID or a function, not an environment that is made already."
            )
        yield env
        return
    if isinstance(env, str) and f"polspace/{env}-v0" in gymnasium.registry:
        env = f"polspace/{env}-v0"
    with wrap_user_errors("Making the environment"):
        gym_env = gymnasium.make(env, **keywords) if isinstance(env, str) else env(**keywords)
    try:
        yield gym_env
    finally:
        if hasattr(gym_env, "close"):
            gym_env.close()
