"""`polspace.identify`: from a table of decisions to the inputs that the agent uses."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from polspace.data.chunked import AnyDataset, split_if_large
from polspace.data.column_spec import (
    ActionColumns,
    ColumnSpec,
    Data,
    Expressions,
    LagOver,
    Missing,
    Names,
    NamesOrValues,
    Policy,
)
from polspace.data.dataset import Dataset
from polspace.diagnostics import compute_plot_data, sample_dataset
from polspace.errors import InputError
from polspace.identification.single import build_identification, identify_decisions
from polspace.identification.subjects import identify_subjects, summarize_subjects
from polspace.inference.config import Correction, Rule, Settings, Test, get_model_type
from polspace.inference.feature_test import FeatureTest
from polspace.inference.pipeline import Verdicts, compute_verdicts
from polspace.io import names
from polspace.io.pipeline import LoadedData
from polspace.models.families import Family, resolve_family
from polspace.parallel.executor import JobExecutor
from polspace.report import page
from polspace.results import Identification, Identifications, LazyPlotData
from polspace.timing.check import analyse_with_timing_check

SETTINGS_KEYWORDS = ("rule", "test", "alpha", "correction", "max_fits", "hidden", "seed")
KEYWORDS = (*ColumnSpec.__dataclass_fields__, *SETTINGS_KEYWORDS)


def identify(
    data: Data,
    *,
    action: NamesOrValues | None = None,
    episode: NamesOrValues | None = None,
    episode_end: NamesOrValues | None = None,
    order: NamesOrValues | None = None,
    missing: Missing | None = None,
    long: Names | None = None,
    cluster: NamesOrValues | None = None,
    features: Names | None = None,
    ignore: Names | None = None,
    where: Expressions | None = None,
    derive: Mapping[str, str] | None = None,
    keep: Names | None = None,
    constant: bool = True,
    group: Mapping[str, Names] | None = None,
    categorical: Names | None = None,
    lag: Mapping[str, int] | None = None,
    lag_over: LagOver | None = None,
    per_action: Mapping[str, ActionColumns] | None = None,
    available: ActionColumns | None = None,
    by: NamesOrValues | None = None,
    encoding: str | None = None,
    policy: Policy | Family = "auto",
    hidden: int | Sequence[int] | None = None,
    rule: Rule = Settings.rule,
    test: Test | FeatureTest = Settings.test,
    alpha: float = Settings.alpha,
    correction: Correction = Settings.correction,
    max_fits: int = Settings.max_fits,
    seed: int | None = None,
    workers: int | None = 1,
    scheduler: str | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Identification | Identifications:
    """Find which inputs an agent uses, from a table with one row for each of its decisions.

    Args:
        data: One or more paths; a pandas, Polars or Arrow table; a Minari data set; a dict of columns; or an
            array of inputs of shape (row_count, column_count), with `action` and `episode` as arrays.
        action: The action column, or one column for each action component. Only a Minari data set needs none.
        episode: The column with the episode or session ID. By default each file is one episode.
        episode_end: Columns that flag an episode's last row. With `episode`, they split the rows of each ID.
        order: The column by which each episode is sorted. By default rows keep their order.
        missing: Codes for a missing value: `[-1]`, or `{"choice": [-1]}` for one column.
        long: `(decision, alternative)` columns, if the table has one row for each alternative.
        cluster: The independent unit for the cluster-robust variance, if it is larger than an episode.
        features: The features to test. By default, every column with no other role, except those with the
            usual names of outcomes, such as `reward`. It is then an error if the result depends on a column
            that may have been recorded after the decision.
        ignore: Columns to exclude from the features.
        where: A DuckDB expression that selects rows.
        derive: New features, as `{"name": "expression"}`.
        keep: Covariates: inputs that are always in the model and never tested.
        constant: Whether the model has an intercept.
        group: Columns to test as one feature, as `{"name": ["a", "b"]}`.
        categorical: Numeric columns that hold category codes.
        lag: Earlier values as features: `{"choice": 2}` adds `choice_lag1` and `choice_lag2`.
        lag_over: Whether lags are taken from "all" rows, or only from those "kept" by `where`. By default
            "all", and it is an error if most lags would come from removed rows.
        per_action: Features with a value for each action, as `{"price": {"bus": "bus_price"}}`.
        available: For each action, the column that says whether it was available.
        by: The subject column. Each of its values gets a separate identification.
        encoding: The character encoding of text files, such as "utf-16" or "cp1252". By default UTF-8.
        policy: "softmax" or "gaussian" for a linear model, or "neural". "auto" selects by the action's values
            and by the fit of the linear model. A `Family` object gives a linear model with that likelihood.
        hidden: The number of units in a network's hidden layer, or in each of several layers.
        rule: "simplified" tests each feature. "combinatorial" finds every minimal set of features that
            explains the decisions.
        test: "robust" uses a cluster-robust variance and adjusts for nuisance terms. "wilks" compares the
            likelihood ratio with χ², which assumes a correct model and independent decisions. A `FeatureTest`
            object runs a custom test.
        alpha: The error rate to control, between 0 and 1.
        correction: Which error rate `alpha` is: "holm" for the family-wise error rate, "fdr" for the false
            discovery rate, or "none" for each feature's type I error rate.
        max_fits: The maximum number of fits of the combinatorial search.
        seed: For a network's initial weights, and for the `rng` of a `FeatureTest`. By default 0.
        workers: The number of processes for the subjects of `by`, or for the files of a long log. None starts
            one for each core if the work is long. With several, a script needs `if __name__ == "__main__"`.
        scheduler: The address of a Dask cluster, to use instead of local processes.
        report: The path of an HTML file to write the report to.
        overwrite: Replace `report` even if the existing file is not an unedited report.
        progress: With `by`, called after each subject with the completed count and the total count.

    Returns:
        An `Identification`; with `by`, `Identifications`.

    Raises:
        InputError: The data or the options are invalid, or allow no verdict. The message says what to do.
    """
    arguments = locals()
    spec, settings = parse_keywords({name: arguments[name] for name in KEYWORDS})
    page.check_destination(report, overwrite, data)
    with JobExecutor(workers, scheduler) as executor:
        subject_column = by if isinstance(by, str) else "subject"
        analyse_loaded = partial(_identify_loaded, settings, subject_column, executor, progress)
        result, _ = analyse_with_timing_check(data, spec, analyse_loaded, executor)
    if report is not None:
        result.report(report, overwrite=overwrite)
    return result


def _identify_loaded(
    settings: Settings,
    subject_column: str,
    executor: JobExecutor,
    report_progress: Callable[[int, int], object] | None,
    loaded: LoadedData,
) -> tuple[Identification | Identifications, None]:
    """Identify one agent or several subjects. The timing check expects a second value, which is unused."""
    if not isinstance(loaded, dict):
        log = split_if_large(loaded, settings.needs_only_linear_fits)
        return _attach_plot_data(identify_decisions(log, settings), log), None
    results, skipped = identify_subjects(loaded, settings, executor, report_progress)
    results = {
        name: _attach_plot_data(result, cast(AnyDataset, loaded[name])) for name, result in results.items()
    }
    return Identifications(subject_column, results, summarize_subjects(results, skipped, settings)), None


def parse_keywords(keywords: Mapping[str, Any]) -> tuple[ColumnSpec, Settings]:
    """Split the keyword arguments of `identify` into the column specification and the test's settings.

    Raises:
        InputError: A keyword is not in `KEYWORDS`, or a value is invalid.
    """
    for name in keywords:
        if name not in KEYWORDS:
            suggestion = names.find_closest_name(name, KEYWORDS, cutoff=0.8)
            hint = f"Did you mean `{suggestion}`?" if suggestion else "Remove it."
            raise InputError(f"This function takes no keyword {name!r}. {hint}")
    settings_keywords = {
        name: value for name, value in keywords.items() if name in SETTINGS_KEYWORDS and value is not None
    }
    if "hidden" in settings_keywords:
        settings_keywords["hidden"] = tuple(np.ravel(settings_keywords["hidden"]).tolist())
    spec_keywords = {name: value for name, value in keywords.items() if name not in SETTINGS_KEYWORDS}
    policy, family = resolve_family(keywords.get("policy", "auto"))
    spec = ColumnSpec(**spec_keywords | {"policy": policy})
    return spec, Settings(**settings_keywords, model=get_model_type(policy), family=family)


def analyse_one_agent(
    data: Data, spec: ColumnSpec, settings: Settings, confirmed: Names | None = None
) -> tuple[Identification, tuple[Dataset, Verdicts]]:
    """Identify one agent in memory, without the columns that may have been recorded after the decision.

    Args:
        data, spec: The table and its column specification, without `by`.
        settings: The test.
        confirmed: Features that the user has named as inputs, which the timing check therefore accepts.

    Returns:
        The result, and the dataset and the verdicts that it was built from.

    Raises:
        InputError: As for `identify`.
    """
    if spec.by is not None:
        raise InputError("This is for one agent, so it takes no `by`. Select one with `where`.")

    def analyse_loaded(loaded: LoadedData) -> tuple[Identification, tuple[Dataset, Verdicts]]:
        dataset = cast(Dataset, loaded)
        verdicts = compute_verdicts(dataset, settings)
        return build_identification(dataset, verdicts, settings), (dataset, verdicts)

    return analyse_with_timing_check(data, spec, analyse_loaded, confirmed=confirmed, drop_ambiguous=True)


def _attach_plot_data(result: Identification, log: AnyDataset) -> Identification:
    """Return `result` with lazily computed plot data. It retains only a sample of `log`."""
    return replace(
        result,
        lazy_plot_data=LazyPlotData(
            partial(compute_plot_data, sample_dataset(log.sample), result, result.used)
        ),
    )
