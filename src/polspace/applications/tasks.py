"""`polspace.choose_task`: the configuration that maximises an agent's return, or gives a target return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from polspace.applications.spaces import ResultSource, resolve_policy_space
from polspace.data.column_spec import Names
from polspace.data.dataset import FloatArray
from polspace.design import backend, search
from polspace.envs.base import Config
from polspace.errors import InputError, validate_count
from polspace.report import applications, page, text
from polspace.results import Reportable

if TYPE_CHECKING:
    import os

    from polspace.report.sections import Section

COARSE_POINT_COUNT = 11
FINE_POINT_COUNT = 5
DEFAULT_RUN_COUNT = 4
STAGE_COUNT = 4
"""For progress reports: the segment, the coarse curve, the fine curve and the final evaluation."""

type ReturnEstimator = Callable[[FloatArray], FloatArray]
"""Maps configurations (config_count, dimension_count) to the return of one agent trained in each."""


@dataclass(frozen=True)
class CurvePoint:
    """The mean return of the agents that were trained in `config`, and its 95% confidence interval."""

    config: list[float]
    mean_return: float
    interval: tuple[float, float]


@dataclass(frozen=True, repr=False)
class Task(Reportable):
    """The result of `choose_task`.

    Attributes:
        config: The selected configuration.
        mean_return: The mean return in `config`. It is estimated from new agents, to avoid selection bias.
        interval: The 95% confidence interval of `mean_return`.
        target: The target return, or None if the return was maximised.
        reached: Whether `curve` crosses `target`, or None if there is no target.
        curve: The evaluated configurations, in order along the searched segment.
    """

    config: list[float]
    mean_return: float
    interval: tuple[float, float]
    target: float | None
    reached: bool | None
    curve: tuple[CurvePoint, ...]

    def _build_sections(self) -> list[Section]:
        from polspace.report import sections

        return sections.build_task_sections(self.to_dict())

    def __repr__(self) -> str:
        return text.render_blocks(applications.describe_task(self.to_dict()))


def choose_task(
    env: backend.EnvironmentOrName,
    *,
    uses: Names | None = None,
    result: ResultSource | None = None,
    target: float | None = None,
    runs: int = DEFAULT_RUN_COUNT,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Task:
    """Find the configuration that maximises the mean return of an agent with a given policy space.

    The search evaluates a coarse grid on one segment of the configuration space, then a fine grid around
    the best point.

    Args:
        env: The environment, as for `probe`.
        uses: The agent's policy space. Not for a `GymTask`, which defines its agent.
        result: Instead of `uses`, an earlier result, or the path of its JSON.
        target: Search for this mean return instead of the maximum.
        runs: The number of agents to train at each point of the curve, at least 2.
        seed: The random seed.
        report: An HTML file to write the curve to.
        overwrite: Replace `report` even if it is not an unedited report.
        progress: Called with the number of completed stages and their total.

    Raises:
        InputError: An argument is invalid, a return is not finite, or `report` cannot be written.
    """
    report_progress = progress or (lambda completed, total: None)
    validate_count(runs, "runs", minimum=2, maximum=10_000)
    validate_count(seed, "seed", minimum=0)
    if target is not None and not (isinstance(target, Real) and np.isfinite(target)):
        raise InputError(f"`target` must be a number, not {target!r}.")
    page.check_destination(report, overwrite, result)
    uses = resolve_policy_space(uses, result)

    report_progress(0, STAGE_COUNT)
    env_backend, rng = backend.load_backend(env), np.random.default_rng(seed)
    space = env_backend.config
    estimate_returns = partial(_estimate_finite_returns, env_backend.create_return_estimator(uses, rng))
    evaluate_configs = partial(_evaluate_configs, estimate_returns, space)
    start, end = _select_segment(space, estimate_returns, target, runs, rng)

    def project_onto_segment(point: CurvePoint) -> float:
        return float(np.dot(point.config - start, end - start))

    report_progress(1, STAGE_COUNT)
    coarse_points = evaluate_configs(np.linspace(start, end, COARSE_POINT_COUNT), runs)

    report_progress(2, STAGE_COUNT)
    bracket = _find_bracket(coarse_points, target, np.array(space.default))
    fine_configs = np.linspace(bracket[0].config, bracket[-1].config, FINE_POINT_COUNT + 2)[1:-1]
    fine_points = evaluate_configs(fine_configs, runs)

    report_progress(3, STAGE_COUNT)
    config = _select_config(sorted(bracket + fine_points, key=project_onto_segment), target)
    (final_point,) = evaluate_configs(config[None], 2 * runs)

    points_by_config = {tuple(point.config): point for point in coarse_points + fine_points}
    curve = tuple(sorted(points_by_config.values(), key=project_onto_segment))
    means = [point.mean_return for point in curve]
    task = Task(
        final_point.config,
        final_point.mean_return,
        final_point.interval,
        target=None if target is None else float(target),
        reached=None if target is None else min(means) <= target <= max(means),
        curve=curve,
    )
    if report is not None:
        task.report(report, overwrite=overwrite)
    return task


def _estimate_finite_returns(estimate_returns: ReturnEstimator, configs: FloatArray) -> FloatArray:
    returns = estimate_returns(configs)
    if not np.isfinite(returns).all():
        config = configs[np.isfinite(returns).argmin()].tolist()
        raise InputError(f"The return is not finite at the configuration {config}. Check the environment.")
    return returns


def _evaluate_configs(
    estimate_returns: ReturnEstimator, space: Config, configs: FloatArray, run_count: int
) -> list[CurvePoint]:
    """Train `run_count` agents in each of `configs`, and compute Student's t interval of their return."""
    rounded_configs = np.array([search.round_config(config, space) for config in configs])
    returns = estimate_returns(np.repeat(rounded_configs, run_count, axis=0)).reshape(len(configs), run_count)
    margins = special.stdtrit(run_count - 1, 0.975) * returns.std(axis=1, ddof=1) / run_count**0.5
    rows = zip(rounded_configs.tolist(), returns.mean(axis=1).tolist(), margins.tolist(), strict=True)
    return [CurvePoint(config, mean, (mean - margin, mean + margin)) for config, mean, margin in rows]


def _select_segment(
    space: Config,
    estimate_returns: ReturnEstimator,
    target: float | None,
    run_count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return the end points of the segment to search.

    With one free dimension, the segment is its full range. Otherwise it runs from the default configuration
    to the maximum of the return, or to the minimum if the default's return exceeds `target`.
    """
    default, low, high = (np.array(values, float) for values in (space.default, space.low, space.high))
    if np.count_nonzero(high - low) <= 1:
        return low, high
    exceeds_target = target is not None and estimate_returns(np.tile(default, (run_count, 1))).mean() > target
    sign = -1 if exceeds_target else 1
    return default, search.maximize_objective(lambda configs: estimate_returns(configs) * sign, space, rng)


def _find_best_index(points: list[CurvePoint], target: float | None) -> int:
    """Return the index of the highest mean return, or of the closest to `target`."""
    means = np.array([point.mean_return for point in points])
    return int(means.argmax() if target is None else np.abs(means - target).argmin())


def _find_crossings(points: list[CurvePoint], target: float | None) -> list[int]:
    """Return each index i for which the mean return crosses `target` between points i and i + 1."""
    if target is None:
        return []
    is_above = [point.mean_return > target for point in points]
    return [index for index in range(len(points) - 1) if is_above[index] != is_above[index + 1]]


def _find_bracket(points: list[CurvePoint], target: float | None, default: FloatArray) -> list[CurvePoint]:
    """Return the two points of the crossing nearest `default`, or else the best point and its neighbours."""
    if crossings := _find_crossings(points, target):
        index = min(crossings, key=lambda crossing: np.linalg.norm(points[crossing].config - default))
        return points[index : index + 2]
    index = _find_best_index(points, target)
    return points[max(index - 1, 0) : index + 2]


def _select_config(points: list[CurvePoint], target: float | None) -> FloatArray:
    """Interpolate linearly at the median crossing of `target`, or else take the best point."""
    crossings = _find_crossings(points, target)
    if target is None or not crossings:
        return np.array(points[_find_best_index(points, target)].config)
    index = crossings[len(crossings) // 2]
    start, end = points[index], points[index + 1]
    fraction = (target - start.mean_return) / (end.mean_return - start.mean_return)
    return np.array(start.config) + fraction * np.subtract(end.config, start.config)
