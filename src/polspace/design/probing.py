"""The public functions on configurable environments: `environments`, `simulate` and `probe`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.column_spec import ColumnSpec, Data, Names
from polspace.data.dataset import Dataset, FloatArray
from polspace.design import loop
from polspace.design.backend import EnvironmentOrName, draw_config, load_backend
from polspace.design.protocols import Strategy
from polspace.design.results import Environments
from polspace.design.state import StudyState
from polspace.design.strategies import StrategyName, resolve_strategy
from polspace.diagnostics import compute_study_plot_data, sample_dataset
from polspace.envs.builtin import BUILTIN_ENVIRONMENTS
from polspace.errors import InputError, validate_count
from polspace.identification.rounds import MAX_ROUND_COUNT
from polspace.inference.config import DEFAULT_TEST, Correction, Settings, Test, get_model_type
from polspace.io import writer
from polspace.io.pipeline import load_single_dataset
from polspace.report import page
from polspace.results import LazyPlotData, Probe, Simulation

Progress = Callable[[int, int], object]
"""A callback that takes the number of completed steps and the total."""
DEFAULT_ROUND_COUNT = 10
DEFAULT_EPISODE_COUNT = 100


def environments(env: EnvironmentOrName | None = None) -> Environments:
    """Describe the features and the configuration of `env` or, by default, of each built-in environment.

    Raises:
        InputError: If `env` is not a valid configurable environment.
    """
    descriptions = []
    for source in BUILTIN_ENVIRONMENTS if env is None else [env]:
        backend = load_backend(source)
        config = {
            field: np.asarray(getattr(backend.config, field), float).tolist()
            for field in ("default", "low", "high")
        }
        name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        descriptions.append({"name": name, "features": list(backend.features), "config": config})
    return Environments(descriptions)


def simulate(
    env: EnvironmentOrName,
    *,
    uses: Names | None = None,
    episodes: int = DEFAULT_EPISODE_COUNT,
    config: ArrayLike | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Simulation:
    """Train an agent that observes only the features in `uses`, and log its decisions.

    Args:
        env: A built-in environment's name, `module:attribute`, an `Environment` or a `GymTask`.
        uses: The agent's policy space, as names or `*` patterns. A `GymTask` supplies its own agent.
        episodes: The number of episodes to log.
        config: The configuration, with shape (config_size,). By default, the environment's own.
        seed: The random seed.
        out: A file to write: CSV or TSV (also gzipped), Parquet or JSON lines.
        overwrite: Whether to replace `out` even if it is not a log with the same columns.
        progress: Called with the number of completed stages and the total.

    Returns:
        The log, with one row per decision.

    Raises:
        InputError: If an argument is invalid, or `out` cannot be written.
    """
    report_progress = progress or (lambda completed, total: None)
    validate_count(episodes, "episodes")
    validate_count(seed, "seed", minimum=0)
    if out is not None:
        writer.create_log_destination(out, None, overwrite).validate_path()
    report_progress(0, 2)
    backend = load_backend(env)
    if out is not None:
        writer.create_log_destination(out, backend.log_columns, overwrite).validate_path()
    collect_log = backend.create_collector(uses, int(episodes), np.random.default_rng(seed))
    table = collect_log(backend.config.resolve_values(config))
    report_progress(1, 2)
    if out is not None:
        writer.write_table(table, writer.create_log_destination(out, list(table), overwrite))
    report_progress(2, 2)
    return Simulation(table, int(episodes))


def probe(
    env: EnvironmentOrName,
    *,
    uses: Names | None = None,
    collect: Callable[[FloatArray], Data] | None = None,
    strategy: StrategyName | Strategy = "information",
    rounds: int = DEFAULT_ROUND_COUNT,
    episodes: int = DEFAULT_EPISODE_COUNT,
    config: ArrayLike | None = None,
    test: Test = DEFAULT_TEST,
    alpha: float = Settings.alpha,
    correction: Correction = Settings.correction,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Probe:
    """Find an agent's policy space, reconfiguring the environment to reveal features that one task hides.

    Args:
        env: A built-in environment's name, `module:attribute`, an `Environment` or a `GymTask`.
        uses: Probe a simulated agent that observes only these features.
        collect: Instead, probe your own agent. The function takes a configuration, lets the agent adapt, and
            returns new decisions: a table or a path, with the columns that `simulate` writes.
        strategy: The rule that chooses the next configuration: a name, or a `Strategy` object.
        rounds: The maximum number of rounds, including the first. They share α.
        episodes: The number of episodes in each round. It does not apply to `collect`.
        config: The first round's configuration. By default, the environment's own.
        test, alpha, correction: As for `identify`. α holds for the whole study, whenever it stops.
        seed: The random seed.
        report: An HTML file to write the report to.
        overwrite: Whether to replace `report` even if it is not an unedited report.
        progress: Called with the number of completed rounds and `rounds`.

    Returns:
        The pooled result of all rounds, with each round's configuration.

    Raises:
        InputError: If an argument, a collected log or a proposal is invalid, or no round gives evidence.
    """
    report_progress = progress or (lambda completed, total: None)
    if uses is not None and collect is not None:
        raise InputError("Give either `uses`, for a simulated agent, or `collect`, for your own.")
    if collect is not None and not callable(collect):
        raise InputError("`collect` must be a function that takes a configuration and returns decisions.")
    settings = Settings(test=test, alpha=alpha, correction=correction)
    validate_count(rounds, "rounds", maximum=MAX_ROUND_COUNT)
    validate_count(seed, "seed", minimum=0)
    strategy = resolve_strategy(strategy)
    validate_count(episodes, "episodes")
    page.check_destination(report, overwrite)
    report_progress(0, rounds)
    backend = load_backend(env)
    agent_rng, strategy_rng = np.random.default_rng(seed).spawn(2)
    collect_log = collect or backend.create_collector(uses, int(episodes), agent_rng)
    spec = ColumnSpec(**backend.log_options)
    state = StudyState(backend.features, replace(settings, model=get_model_type(spec.policy)), rounds)
    samples_by_round: dict[int, Dataset] = {}

    def collect_dataset(current_config: FloatArray) -> Dataset:
        if (log := collect_log(current_config)) is None:
            raise InputError("`collect` returned nothing. Return the new decisions, as a table or a path.")
        dataset = load_single_dataset(log, spec)
        samples_by_round[state.round_count] = sample_dataset(dataset)
        return dataset

    # A simulated agent's decisions are always new.
    states = loop.run_rounds(
        state,
        backend,
        strategy,
        collect_dataset,
        strategy_rng,
        initial_config=config,
        check_repeats=uses is None,
    )
    for state in states:
        # Keep only the samples that the report plots.
        samples_by_round = {index: samples_by_round[index] for index in state.get_revealed_features()}
        report_progress(state.round_count, rounds)
    if (result := state.build_result()) is None:
        raise InputError("In every round the decisions were too few, or all alike. Raise `episodes`.")
    build_plot_data = partial(
        compute_study_plot_data, state, samples_by_round.__getitem__, partial(draw_config, backend)
    )
    result = replace(result, lazy_plot_data=LazyPlotData(build_plot_data))
    if report is not None:
        result.report(report, overwrite=overwrite)
    return result
