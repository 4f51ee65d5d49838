"""The identification of each of several subjects, and the population-level summary of their verdicts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from statistics import median

import numpy as np

from polspace.data.chunked import split_if_large
from polspace.data.dataset import Dataset
from polspace.errors import InputError
from polspace.identification.single import group_feature_results, identify_decisions
from polspace.inference.config import Settings
from polspace.inference.multiple_testing import adjust_p_values
from polspace.inference.population import compute_population_p_value
from polspace.parallel.executor import JobExecutor
from polspace.results import FeatureResult, FeatureSummary, Identification, Summary

MAX_JOB_COUNT = 200
"""With this many subjects or more, each job is a batch of several."""


def identify_subjects(
    subjects: Mapping[str, Dataset | InputError],
    settings: Settings,
    executor: JobExecutor,
    report_progress: Callable[[int, int], object] | None,
) -> tuple[dict[str, Identification], dict[str, str]]:
    """Identify each subject separately.

    Args:
        subjects: By name, each subject's dataset, or the error from loading it.
        settings: The test.
        executor: Runs the jobs.
        report_progress: Called after each subject, with the completed count and the total count.

    Returns:
        The results, and the error message of each subject that was skipped. Both are keyed by name.

    Raises:
        InputError: Every subject was skipped.
    """
    datasets = [dataset for dataset in subjects.values() if isinstance(dataset, Dataset)]
    batches = list(batched(datasets, 1 + len(datasets) // MAX_JOB_COUNT, strict=False))
    outcomes = chain.from_iterable(executor.map(partial(_identify_batch, settings), batches))
    results, skipped = {}, {}
    for completed_count, (name, dataset) in enumerate(subjects.items(), start=1):
        outcome = str(dataset) if isinstance(dataset, InputError) else next(outcomes)
        if isinstance(outcome, str):
            skipped[name] = outcome
        else:
            results[name] = outcome
        if report_progress:
            report_progress(completed_count, len(subjects))
    if not results:
        name, message = next(iter(skipped.items()))
        raise InputError(f"No subject could be analysed. For {name}: {message}")
    return results, skipped


def _identify_batch(settings: Settings, datasets: Sequence[Dataset]) -> list[Identification | str]:
    """Return the result for each dataset, or the message of its `InputError`."""
    outcomes: list[Identification | str] = []
    for dataset in datasets:
        try:
            outcomes.append(
                identify_decisions(split_if_large(dataset, settings.needs_only_linear_fits), settings)
            )
        except InputError as error:
            outcomes.append(str(error))
    return outcomes


def summarize_subjects(
    results: Mapping[str, Identification], skipped: Mapping[str, str], settings: Settings
) -> Summary:
    """Count each feature's verdicts, and test the null hypothesis that no subject uses it.

    The p-values are those of `compute_population_p_value`, adjusted over the features that are testable in
    at least one subject.

    Args:
        results, skipped: From `identify_subjects`.
        settings: As passed to it.
    """
    summaries = [
        _summarize_feature(name, feature_results)
        for name, feature_results in group_feature_results(results.values()).items()
    ]
    p_values = {
        summary.name: compute_population_p_value(summary.used, tested_count, settings.alpha)
        for summary in summaries
        if (tested_count := summary.used + summary.not_detected)
    }
    adjusted_values = adjust_p_values(np.array(list(p_values.values())), settings.correction).tolist()
    adjusted_p_values = dict(zip(p_values, adjusted_values, strict=True))
    return Summary(
        subjects=len(results),
        used=[name for name, p_adjusted in adjusted_p_values.items() if p_adjusted <= settings.alpha],
        features=tuple(
            replace(summary, p_adjusted=adjusted_p_values.get(summary.name)) for summary in summaries
        ),
        skipped=skipped,
    )


def _summarize_feature(name: str, results: Sequence[FeatureResult]) -> FeatureSummary:
    """Summarise one feature's results in all subjects, without the p-value."""
    verdict_counts = Counter(result.verdict for result in results)
    effects = [result.effect for result in results if result.effect is not None]
    return FeatureSummary(
        name,
        used=verdict_counts["used"],
        not_detected=verdict_counts["not_detected"],
        not_testable=verdict_counts["not_testable"],
        median_effect=median(effects) if effects else None,
        p_adjusted=None,
    )
