"""The `grid` and `continuous-grid` experiments: error rates with and without configuring the environment."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from polspace.design import backend, probing
from polspace.design.strategies import StrategyName
from polspace.errors import InputError
from polspace.experiments.agents import run_published_loop, sample_agent
from polspace.experiments.experiment import Experiment, Measurement, draw_seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EPISODE_COUNTS = {"grid": (10, 30, 100, 300, 1000), "continuous-grid": (10, 30, 100)}
"""The numbers of episodes in one round."""
BASELINE_STRATEGIES: tuple[StrategyName, ...] = ("random", "fixed")


def _run_once(env: str, rng: np.random.Generator, quick: bool) -> Iterator[Measurement]:
    used_features, initial_config = sample_agent(env, rng)
    feature_count = len(backend.load_backend(env).features)

    def run_probe(episode_count: int, strategy: StrategyName, max_round_count: int) -> tuple[list[str], int]:
        """Return the detected features and the number of rounds that were run."""
        try:
            result = probing.probe(
                env,
                uses=used_features,
                config=initial_config,
                episodes=episode_count,
                strategy=strategy,
                rounds=max_round_count,
                seed=draw_seed(rng),
            )
        except InputError:  # no round had enough decisions for a test
            return [], max_round_count
        return result.used, len(result.rounds)

    for episode_count in (30,) if quick else EPISODE_COUNTS[env]:
        detected_by_round = run_published_loop(env, used_features, initial_config, episode_count, rng)
        outcomes = {
            "published, fixed": (detected_by_round[0], 1),
            "published, configured": (detected_by_round[-1], len(detected_by_round)),
            "default": run_probe(episode_count, "information", 2 if quick else probing.DEFAULT_ROUND_COUNT),
        }
        _, default_round_count = outcomes["default"]
        for strategy in BASELINE_STRATEGIES:
            outcomes[f"default test, {strategy}"] = run_probe(episode_count, strategy, default_round_count)
        for series, (detected_features, round_count) in outcomes.items():
            false_negative_count = len(set(used_features) - set(detected_features))
            false_positive_count = len(set(detected_features) - set(used_features))
            # As in the paper, the denominator of both rates is the total number of features.
            yield Measurement("missed", series, episode_count, false_negative_count / feature_count)
            yield Measurement("false", series, episode_count, false_positive_count / feature_count)
            yield Measurement("episodes in all", series, episode_count, round_count * episode_count)


def _draw_sequence(rng: np.random.Generator, quick: bool) -> dict[str, Figure]:
    """Draw each round's configuration of the continuous grid, and the features detected up to that round."""
    from polspace.envs.builtin.continuous_grid import CENTRES
    from polspace.report import figures, plotting

    env = "continuous-grid"
    env_backend = backend.load_backend(env)
    used_features, initial_config = sample_agent(env, rng)
    result = probing.probe(
        env, uses=used_features, config=initial_config, rounds=2 if quick else 6, seed=draw_seed(rng)
    )
    x, y = (axis.ravel() for axis in np.meshgrid(CENTRES, CENTRES, indexing="ij"))

    def draw_round(axes: Any, round_index: int) -> None:
        round_result = result.rounds[round_index]
        env_backend.draw_environment(axes, np.array(round_result.config))
        axes.get_legend().remove()
        # Each grid point has two features. A used one is an empty marker, which is filled once detected.
        for names, x_offset, color in zip(
            np.reshape(env_backend.features, (2, -1)), (-0.16, 0.16), plotting.SERIES_COLORS[:2], strict=True
        ):
            for marked_features, fill_color in ((used_features, "white"), (round_result.used, color)):
                mask = np.isin(names, marked_features)
                axes.plot(x[mask] + x_offset, y[mask], "s", ms=4, color=color, mfc=fill_color)
        title = f"round {round_index + 1}: {len(round_result.used)} of {len(used_features)} found"
        axes.set(title=title, xlabel="", ylabel="")

    return {"sequence": figures.plot_panel_sequence(draw_round, len(result.rounds))}


_PUBLISHED_MISS_RATES = {
    "published, fixed": (0.46, 0.43, 0.31, 0.13, 0.09),
    "published, configured": (0.38, 0.08, 0.01, 0, 0),
}
GRID = Experiment(
    25,
    partial(_run_once, "grid"),
    "episodes a round",
    {
        ("missed", series): dict(zip(EPISODE_COUNTS["grid"], rates, strict=True))
        for series, rates in _PUBLISHED_MISS_RATES.items()
    },
    log_scale_figures=("episodes in all",),
)
CONTINUOUS_GRID = Experiment(
    25,
    partial(_run_once, "continuous-grid"),
    "episodes a round",
    draw_extra_figures=_draw_sequence,
    log_scale_figures=("episodes in all",),
)
