"""The random agents and the identification loop of the published experiments."""

import numpy as np

from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import FloatArray
from polspace.design import backend, loop
from polspace.design.state import StudyState
from polspace.design.strategies.gradient import MAX_ATTEMPT_COUNT, GradientStrategy
from polspace.inference.config import Settings
from polspace.io.pipeline import load_single_dataset

PUBLISHED_TEST = Settings(test="wilks", alpha=0.01, correction="none")


def sample_agent(env: str, rng: np.random.Generator) -> tuple[list[str], FloatArray | None]:
    """Sample a policy space, which includes each feature of the built-in `env` with probability ½.

    Returns:
        The agent's features, and its initial configuration: random on the two grids, otherwise None.
    """
    used_features = [name for name in backend.load_backend(env).features if rng.random() < 0.5]
    if env == "grid":
        return used_features, (1 + 4 * np.eye(5)[rng.integers(5, size=4)]).ravel()
    return used_features, rng.uniform(-2, 2, size=4) if env == "continuous-grid" else None


class _UnpooledState(StudyState):
    """The published rule: a feature is used as soon as the test of any one round rejects it."""

    def find_used_features(self) -> list[str]:
        result = self.results[-1]
        return [*self.used_features, *(result.used if result else ())]


def run_published_loop(
    env: str,
    used_features: list[str],
    initial_config: FloatArray | None,
    episode_count: int,
    rng: np.random.Generator,
) -> tuple[list[str], ...]:
    """Run the published loop on a simulated agent, and return the features detected up to each round.

    Args:
        env: The name of a built-in environment.
        used_features: The agent's policy space.
        initial_config: The first round's configuration, or None for the default.
        episode_count: The number of episodes in each round.
        rng: The random generator.
    """
    env_backend = backend.load_backend(env)
    collect_log = env_backend.create_collector(used_features, episode_count, rng)
    spec = ColumnSpec(**env_backend.log_options)
    max_round_count = 1 + MAX_ATTEMPT_COUNT * len(env_backend.features)
    *_, final_state = loop.run_rounds(
        _UnpooledState(env_backend.features, PUBLISHED_TEST, max_round_count),
        env_backend,
        GradientStrategy(),
        lambda config: load_single_dataset(collect_log(config), spec),
        rng,
        initial_config=initial_config,
        check_repeats=False,
    )
    return final_state.used_by_round
