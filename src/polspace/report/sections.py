"""The sections of each kind of report: their order, text and figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from matplotlib.figure import Figure

from polspace.report import applications, methods, page, result_figures, summaries
from polspace.report.figures import plot_config, plot_returns
from polspace.report.formatting import Block, Document, Table, format_count, join_names, join_truncated
from polspace.report.plot_data import (
    MAX_CURVE_COUNT,
    MAX_LEVEL_COUNT,
    MIN_DRIFT_ROW_COUNT,
    GoodnessOfFit,
    PlotData,
    Response,
)

MAX_PLOTTED_FEATURES = 40
MAX_PLOTTED_ROUNDS = 12
MAX_DIAGNOSED_SUBJECTS = 60
MAX_PANEL_COUNT = 12
RESPONSE_TITLE = "Responses (partial dependence)"


@dataclass(frozen=True)
class Section:
    """One section of a report.

    Attributes:
        title: The heading. That of the first section is also the title of the page.
        blocks: The paragraphs and tables before the figures.
        figures: The figures, by the names that `plot()` gives them.
        details: The paragraphs and tables beside or after the figures.
    """

    title: str
    blocks: list[Block]
    figures: dict[str, Figure] = field(default_factory=dict)
    details: list[Block] = field(default_factory=list)


class Figures(dict[str, Figure]):
    """Matplotlib figures by name. A notebook shows them all."""

    @classmethod
    def from_sections(cls, sections: Sequence[Section]) -> Self:
        """Collect the figures of all `sections`."""
        return cls({name: figure for section in sections for name, figure in section.figures.items()})

    def _repr_html_(self) -> str:
        return "".join(f'<img src="{page.encode_figure(figure)}">' for figure in self.values())


def build_identification_sections(result: Document, plot_data: PlotData | None) -> list[Section]:
    """Build the report of one agent.

    Args:
        result: The document of an `Identification` or a `Probe`.
        plot_data: None omits the sections that need the decisions, as for an unpickled result.
    """
    if not result["decisions"]:
        return [Section("No decisions yet.", list(summaries.describe_identification(result)))]
    sections = [_build_verdict_section(result), _build_effect_section(result)]
    if plot_data:
        sections += [
            _build_response_section(result, plot_data),
            _build_fit_section(result, plot_data),
            _build_drift_section(plot_data),
        ]
    sections.append(_build_collinearity_section(result, plot_data))
    if result.get("rounds"):
        sections.append(_build_round_section(result["rounds"], plot_data))
    if result["notes"]:
        sections.append(Section("Notes", [list(result["notes"])]))
    return [*sections, Section("Methods", [[methods.format_identification_methods(result)]])]


def _list_masked_features(result: Document) -> list[str]:
    return [feature["name"] for feature in result["features"] if feature["masked_by"]]


def _build_verdict_section(result: Document) -> Section:
    features, lines = result["features"], []
    if undetected := [feature for feature in features if feature["verdict"] == "not_detected"]:
        names = join_truncated([feature["name"] for feature in undetected], 8, "or")
        caveat = f"That does not show {'them' if len(undetected) > 1 else 'it'} to be unused"
        intervals = [feature["effect_interval"] for feature in undetected]
        if all(intervals):
            caveat += (
                f": the data are compatible with an effect of up to {max(high for _, high in intervals):.3f}"
            )
        lines.append(f"There is no evidence that it uses {names}. {caveat}.")
    if masked_names := _list_masked_features(result):
        lines.append(
            f"Collinearity with other inputs lowers the power for {join_truncated(masked_names, 8)}."
        )
    if untestable_names := [feature["name"] for feature in features if feature["verdict"] == "not_testable"]:
        lines.append(
            f"These decisions cannot test whether it uses {join_truncated(untestable_names, 8, 'or')}."
        )
    data_summary = " ".join(summaries.describe_data(result))
    return Section(
        summaries.format_headline(result, 12), [lines, [data_summary, summaries.describe_method(result)]]
    )


def _build_effect_section(result: Document) -> Section:
    estimated = [feature for feature in result["features"] if feature["effect"] is not None]
    ranked = sorted(estimated, key=lambda feature: (feature["verdict"] != "used", -feature["effect"]))
    plotted_names = {feature["name"] for feature in ranked[:MAX_PLOTTED_FEATURES]}
    level = f"{100 * (1 - result['alpha']):g}%"
    lines = [f"{summaries.format_effect_legend(result)} Bars are {level} confidence intervals."]
    if len(estimated) > MAX_PLOTTED_FEATURES:
        lines.append(
            f"The figure has the {MAX_PLOTTED_FEATURES} strongest inputs, and the table all of them."
        )
    figures = {}
    if plotted := [feature for feature in estimated if feature["name"] in plotted_names]:
        figures["effects"] = result_figures.plot_effects(plotted)
    details: list[Block] = [
        summaries.build_feature_table(result),
        [f"{summaries.format_statistic_legend(result)} dof: its degrees of freedom."],
    ]
    return Section("Effects", [lines], figures, details)


def _format_response_name(response: Response) -> str:
    return f"response of {response.y_label} to {response.x_label}"


def _build_response_section(result: Document, plot_data: PlotData) -> Section:
    responses = plot_data.responses
    if not responses:
        return Section(RESPONSE_TITLE, [["No input was shown to be used, so there is no response to plot."]])
    caption = (
        "Each line is the model's mean prediction as one input varies and the others keep their logged "
        "values. Points add the local mean residual, ± 2 standard errors, so a point off the line shows "
        "lack of fit."
    )
    if any(len(response.curves) == 1 and len(response.curves[0].individual_curves) for response in responses):
        caption += (
            " Faint lines are individual conditional expectations, which diverge where inputs interact."
        )
    level_count = max(len(response.levels) for response in responses)
    if len(result["actions"]) > MAX_CURVE_COUNT or level_count >= MAX_LEVEL_COUNT:
        caption += (
            f" A panel has at most the {MAX_CURVE_COUNT} most frequent actions, and the {MAX_LEVEL_COUNT} "
            "most frequent levels of an input."
        )
    if len({response.feature_name for response in responses}) < len(result["used"]):
        caption += " Only the strongest of the used inputs are plotted."
    figures = {
        _format_response_name(response): result_figures.plot_response(response) for response in responses
    }
    return Section(RESPONSE_TITLE, [[caption]], figures)


def _build_fit_section(result: Document, plot_data: PlotData) -> Section:
    fits = plot_data.fits[:MAX_PANEL_COUNT]
    if plot_data.round_number:
        sample = f"the decisions of round {plot_data.round_number}"
    elif plot_data.row_count == result["decisions"]:
        sample = "all the decisions"
    else:
        sample = f"{plot_data.row_count:,} of the decisions"
    sentences = [
        *map(_describe_fit, fits),
        f"That is in-sample, on {sample}. On the dashed line, observed equals predicted.",
    ]
    figures = {f"fit of {fit.action_name}": result_figures.plot_fit(fit) for fit in fits}
    return Section("Goodness of fit", [[" ".join(sentences)]], figures)


def _describe_fit(fit: GoodnessOfFit) -> str:
    if fit.accuracy is None:
        return f"The model explains {max(fit.r_squared, 0):.1%} of the variance of {fit.action_name} (R²)."
    return (
        f"The model predicts {fit.action_name} with an accuracy of {fit.accuracy:.1%}, against "
        f"{fit.baseline_accuracy:.1%} without any input (McFadden's R² is {fit.r_squared:.2f})."
    )


def _list_drifting_features(plot_data: PlotData) -> list[str]:
    if (drift := plot_data.drift) is None:
        return []
    return [name for name, has_drift in zip(drift.feature_names, drift.drifts, strict=True) if has_drift]


def _build_drift_section(plot_data: PlotData) -> Section:
    title, drift, round_number = "Weight drift", plot_data.drift, plot_data.round_number
    period = f"round {round_number}" if round_number else "the log"
    if drift is None:
        return Section(
            title,
            [[f"The test for drift needs a used input and {MIN_DRIFT_ROW_COUNT} decisions in {period}."]],
        )
    caption = f"No drift was detected over {period}."
    if names := _list_drifting_features(plot_data):
        caption = (
            f"For {join_names(names)}, the weight drifts over {period}, so the effect above is an average."
        )
    caption += (
        f" Each point is an input's weight in one of {len(drift.x)} consecutive blocks, relative to its "
        "overall weight, ± 2 standard errors."
    )
    figures = {
        f"drift of {name}": result_figures.plot_drift(drift, index)
        for index, name in enumerate(drift.feature_names)
    }
    return Section(title, [[caption]], figures)


def _build_collinearity_section(result: Document, plot_data: PlotData | None) -> Section:
    blocks: list[Block] = []
    if result["sets"] is not None:
        blocks.append(summaries.describe_minimal_sets(result))
    if not _list_masked_features(result):
        blocks.append(["No input is masked by a collinear input, or was found to be a proxy for another."])
    remarks, figures = summaries.list_remarks(result), {}
    if plot_data and (collinearity := plot_data.collinearity):
        names = collinearity.feature_names
        # The diagonal and the lower triangle become -1, so that the maximum is a pair of distinct features.
        pair_correlations = np.triu(collinearity.correlations, 1) - np.tri(len(names))
        row, column = np.unravel_index(pair_correlations.argmax(), pair_correlations.shape)
        correlation = f"{pair_correlations.max():.2f}"
        if plot_data.round_number:
            correlation += f", in round {plot_data.round_number}"
        remarks.append(
            f"Of the inputs plotted here, {names[row]} and {names[column]} have the largest absolute "
            f"correlation ({correlation})."
        )
        figures["collinearity"] = result_figures.plot_collinearity(collinearity)
    return Section("Collinearity and proxies", [*blocks, remarks], figures)


def _build_round_section(rounds: Sequence[Document], plot_data: PlotData | None) -> Section:
    figures = {}
    if plot_data and plot_data.draw_config:
        revealed = summaries.list_revealed_features(rounds)
        # If there are too many rounds to plot, those that revealed a feature take precedence.
        ranked_indices = sorted(range(len(rounds)), key=lambda index: not revealed[index])
        for index in sorted(ranked_indices[:MAX_PLOTTED_ROUNDS]):
            if config := rounds[index]["config"]:
                name = f"round {index + 1}"
                figures[name] = plot_config(plot_data.draw_config, config, name)
    caption = "In each round the agent acted under one configuration, and those decisions were tested."
    return Section("Rounds", [[caption], summaries.build_round_table(rounds)], figures)


def build_subject_sections(
    document: Document, get_plot_data: Callable[[str], PlotData | None]
) -> list[Section]:
    """Build the report of several subjects.

    Args:
        document: The document of an `Identifications`.
        get_plot_data: Returns the plot data for a subject's name. It is called for at most
            `MAX_DIAGNOSED_SUBJECTS` subjects.
    """
    results = document["results"]
    sections = _build_population_sections(document)
    plot_data_by_subject = {
        name: plot_data
        for name in list(results)[:MAX_DIAGNOSED_SUBJECTS]
        if (plot_data := get_plot_data(name))
    }
    scope = "each subject"
    if len(plot_data_by_subject) < len(results):
        scope = f"each of the first {len(plot_data_by_subject)} subjects"
    if figures := _plot_grouped_responses(plot_data_by_subject.values()):
        caption = (
            f"There is a line for {scope} that uses the input: the mean prediction as that input varies."
        )
        sections.append(Section(RESPONSE_TITLE, [[caption]], figures))

    table = Table(
        (document["by"], "decisions", "uses", "R²", "drifts", "masked by collinearity"),
        [
            _format_diagnostic_row(name, result, plot_data_by_subject.get(name))
            for name, result in results.items()
        ],
    )
    captions = []
    if plot_data_by_subject:
        captions.append(f"R² (McFadden's, for a discrete action) and weight drift are given for {scope}.")
    return [
        *sections,
        Section("Fit, drift and collinearity", [captions, table]),
        Section("Notes", [summaries.list_subject_methods(document), summaries.list_subject_notes(document)]),
        Section("Methods", [[methods.format_subjects_methods(document)]]),
    ]


def _build_population_sections(document: Document) -> list[Section]:
    """Build the headline, the effects and the grid of verdicts, none of which needs plot data."""
    summary, results = document["summary"], document["results"]
    plotted = sorted(summary["features"], key=lambda feature: -feature["used"])[:MAX_PLOTTED_FEATURES]
    feature_names = [feature["name"] for feature in summary["features"] if feature in plotted]
    used_counts = [
        f"{feature['name']} in {feature['used']:,}"
        for feature in plotted
        if feature["name"] in summary["used"]
    ]
    lines = []
    if used_counts:
        subject_count = format_count(summary["subjects"], "subject")
        lines.append(f"Of {subject_count}, use was shown for {join_truncated(used_counts, 12)}.")
    return [
        Section(summaries.format_subjects_headline(document), [lines]),
        Section(
            "Effects",
            [[summaries.format_effect_legend(next(iter(results.values())))]],
            {"effects": result_figures.plot_subject_effects(results, feature_names)},
            [summaries.build_verdict_count_table(document)],
        ),
        Section(
            "Verdicts by subject",
            [["A dot marks a used input, and a cross one that is not testable. Grey is not detected."]],
            {"subjects": result_figures.plot_subject_verdicts(results, feature_names)},
        ),
    ]


def _plot_grouped_responses(subject_plot_data: Iterable[PlotData]) -> dict[str, Figure]:
    """Overlay the subjects' responses that have the same axes, starting with the largest group."""
    groups: dict[tuple[object, ...], list[Response]] = {}
    for plot_data in subject_plot_data:
        for response in plot_data.responses:
            if response.curves:
                key = (response.y_label, response.x_label, response.curves[0].name, response.levels)
                groups.setdefault(key, []).append(response)
    return {
        _format_response_name(group[0]): result_figures.plot_subject_responses(group)
        for group in sorted(groups.values(), key=len, reverse=True)[:MAX_PANEL_COUNT]
    }


def _format_diagnostic_row(name: str, result: Document, plot_data: PlotData | None) -> tuple[str, ...]:
    r_squared = drifting_names = ""
    if plot_data:
        r_squared = ", ".join(f"{fit.r_squared:.2f}" for fit in plot_data.fits)
        if plot_data.drift:
            drifting_names = ", ".join(_list_drifting_features(plot_data)) or "-"
    masked_names = ", ".join(_list_masked_features(result)) or "-"
    return *summaries.format_subject_row(name, result), r_squared, drifting_names, masked_names


def build_task_sections(document: Document) -> list[Section]:
    """Build the report of a task choice."""
    paragraph, *details = applications.describe_task(document)
    assert isinstance(paragraph, list)
    headline, *lines = paragraph
    return [Section(headline, [lines], {"returns": plot_returns(document)}, details)]
