"""The paragraphs and tables that summarise a clone, a sample-size plan, a task choice and an experiment."""

from collections.abc import Iterator, Sequence

from polspace.report.formatting import (
    Block,
    Document,
    Table,
    format_config,
    format_count,
    format_notes,
    format_sample_size,
    join_names,
    join_truncated,
)
from polspace.report.summaries import describe_identification, format_effect_legend


def describe_clone(document: Document) -> Iterator[Block]:
    """Yield the blocks that summarise a cloned policy and the identification that selected its inputs."""
    result, input_names = document["identification"], document["features"]
    model_type = "neural" if result["policy"] == "neural" else "linear"
    lines = [f"The clone is a {model_type} policy that sees {join_names(input_names) or 'no input'}."]
    if document["out"]:
        lines[0] += f" It is saved in {document['out']}."
    tested_names = {feature["name"] for feature in result["features"]}
    if undetected := [name for name in input_names if name in tested_names and name not in result["used"]]:
        lines.append(
            f"This log does not show that the agent uses {join_names(undetected)}. `uses` sets the clone's "
            "inputs."
        )
    yield lines
    yield from describe_identification(result)


def describe_plan(document: Document) -> Iterator[Block]:
    """Yield the blocks that summarise a sample-size plan and its pilot log."""
    pilot = document["pilot"]
    planned = [feature for feature in document["features"] if feature["episodes"]]
    unplanned = [feature for feature in document["features"] if not feature["episodes"]]
    condition = ""
    if pilot["used"] and any(feature["name"] not in pilot["used"] for feature in planned):
        condition = f" beside {join_truncated(pilot['used'], 4)}"
    yield [
        f"It takes {format_count(document['episodes'], 'episode')} to detect an effect of "
        f"{document['effect']:g} in any one input{condition}, with {document['power']:.0%} power."
    ]
    yield Table(
        ("input", "episodes", "95% interval", "decisions"),
        [
            (
                feature["name"],
                f"{feature['episodes']:,}",
                "{:,} to {:,}".format(*feature["episodes_interval"]),
                f"{feature['decisions']:,}",
            )
            for feature in planned
        ],
    )
    if unplanned:
        yield [
            f"{feature['name']}: the pilot gives no estimate, as {feature['reason']}."
            for feature in unplanned
        ]
    lines = [
        format_effect_legend(pilot),
        f"The pilot has {format_sample_size(pilot['decisions'], pilot['episodes'])}. The plan is for new "
        "episodes like those.",
    ]
    if pilot["policy"] == "neural":
        lines.append(
            "The pilot's agent is not linear. The plan assumes a linear model, so it is only approximate."
        )
    yield lines
    if pilot["notes"]:
        yield format_notes(pilot["notes"])


def describe_task(document: Document) -> Iterator[Block]:
    """Yield the blocks that summarise a task choice: first a paragraph, then the table of returns."""
    config, target = format_config(document["config"]), document["target"]
    if target is None:
        headline = f"The agent does best at {config}."
    elif document["reached"]:
        headline = f"The agent's return is about {target:g} at {config}."
    else:
        headline = f"No configuration was found with a return of {target:g}. The nearest is {config}."
    interval = _format_interval(document["interval"])
    yield [headline, f"Its mean return there is {document['mean_return']:.3g} (95% interval: {interval})."]
    points = document["curve"]
    yield Table(
        (get_position_label(document), "mean return", "95% interval"),
        [
            (f"{position:.4g}", f"{point['mean_return']:.3g}", _format_interval(point["interval"]))
            for position, point in zip(compute_path_positions(document, points), points, strict=True)
        ],
    )
    if len(document["config"]) > 1:
        yield [
            f"The path is the line segment from {format_config(points[0]['config'])} to "
            f"{format_config(points[-1]['config'])}."
        ]


def _format_interval(interval: Sequence[float]) -> str:
    return "{:.3g} to {:.3g}".format(*interval)


def get_position_label(document: Document) -> str:
    """Return the name of the quantity that `compute_path_positions` returns for a task choice."""
    return "fraction of the path" if len(document["config"]) > 1 else "configuration"


def compute_path_positions(document: Document, points: Sequence[Document]) -> list[float]:
    """Return the position of each point on the path of configurations that a task choice evaluated.

    Args:
        document: The task choice. The first and last entries of its `curve` are the ends of the path.
        points: Objects with a `config` on that path.

    Returns:
        The configuration itself if it is a scalar, and otherwise the fraction of the path, from 0 to 1.
    """
    start, end = document["curve"][0]["config"], document["curve"][-1]["config"]
    if len(start) == 1:
        return [point["config"][0] for point in points]
    axis = max(range(len(start)), key=lambda index: abs(end[index] - start[index]))
    length = end[axis] - start[axis] or 1
    # Adding zero turns -0.0 into 0.0.
    return [round((point["config"][axis] - start[axis]) / length, 2) + 0.0 for point in points]


def describe_reproduction(document: Document) -> Iterator[Block]:
    """Yield the blocks that compare an experiment's results with the published values."""
    yield [f"{document['experiment']}: the means of {format_count(document['runs'], 'run')}."]
    yield Table(
        ("figure", "series", "x", "mean", "95% interval", "published"),
        [
            (
                row["figure"],
                row["series"],
                str(row["x"]),
                f"{row['mean']:,.3f}",
                f"{row['low']:,.3f} to {row['high']:,.3f}",
                "" if row["published"] is None else f"{row['published']:g}",
            )
            for row in document["rows"]
        ],
    )
    yield [f"Wrote {join_names(document['files'])}."]
