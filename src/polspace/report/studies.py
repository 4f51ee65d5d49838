"""The paragraphs and tables that summarise environments, simulations, the steps of a study and the demo."""

import shlex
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
from polspace.report.summaries import describe_identification


def describe_environments(envs: Sequence[Document]) -> Iterator[Block]:
    """Yield one paragraph for each environment, with its features and its configuration range."""
    for env in envs:
        low, high = env["config"]["low"], env["config"]["high"]
        if len(set(low)) == len(set(high)) == 1:
            low, high = low[:1], high[:1]
        yield [
            env["name"],
            f"  features: {', '.join(env['features'])}",
            f"  default configuration: {format_config(env['config']['default'])}",
            f"  range: {format_config(low)} to {format_config(high)}",
        ]


def describe_simulation(document: Document) -> Iterator[Block]:
    """Yield a paragraph with a simulation's sample size and mean return."""
    sample_size = format_sample_size(document["decisions"], document["episodes"])
    yield [f"{sample_size}, with a mean return of {document['mean_return']:.2f}."]


def describe_next_command(recording: Document) -> Iterator[str]:
    """Yield lines that suggest the shell command to analyse `recording`, if it was saved to a file."""
    if not recording["out"]:
        return
    arguments = ["polspace", "identify", recording["out"]]
    for option, value in recording["options"].items():
        if value:
            arguments += [f"--{option}", _format_option_value(option, value)]
    yield from ("", "To find which inputs the agent uses:", f"  {shlex.join(arguments)}")


def _format_option_value(option: str, value: str | list[str]) -> str:
    if isinstance(value, str):
        return value
    if option == "features" and all(name.startswith("obs") for name in value):
        return "obs*"
    return ",".join(value)


def describe_next_round(step: Document) -> Iterator[Block]:
    """Yield the instructions for a study's next round, or the message that the study is done."""
    if step["done"]:
        yield ["The study is done: no round is left, or likely to add anything. See `study status`."]
        return
    if "out" in step:
        lines = [
            f"Round {step['round']}: show the {len(step['trials']):,} trials in {step['out']}, in that order."
        ]
    elif "trials" in step:
        lines = [
            f"Round {step['round']}: show these candidate rows, in this order (`out` writes them):",
            f"  {' '.join(map(str, step['config']))}",
        ]
    else:
        lines = [
            f"Round {step['round']}: let the agent adapt to this configuration:",
            f"  {format_config(step['config'])}",
        ]
    yield [*lines, f"It looks for {join_truncated(step['targets'], 12)}. Then pass the log to `study add`."]


def describe_added_round(step: Document) -> Iterator[Block]:
    """Yield a paragraph on a log that was added to a study, and on the verdicts so far."""
    decisions = format_count(step["decisions"], "decision")
    if step["added"]:
        outcome = f"Added {decisions} as round {step['round']}."
    else:
        outcome = f"These {decisions} are round {step['round']} already. Nothing changed."
    if step["used"]:
        verdict = f"So far, the agent uses {join_names(step['used'])}."
    else:
        verdict = "No input is shown to be used yet."
    yield [outcome, verdict, *format_notes(step["notes"])]


def describe_demo(result: Document, perceived: Sequence[str]) -> Iterator[Block]:
    """Yield the blocks that explain the demo.

    Args:
        result: The document of the demo's `Probe`, with the path of its `report`.
        perceived: The cues that the simulated subject perceives.
    """
    cues = [feature["name"] for feature in result["features"]]
    yield [
        f"A simulated subject chooses left or right, and {len(cues)} noisy cues indicate the rewarded side. "
        f"It perceives {join_names(perceived)}. polspace is not told that: it sees only the choices, and may "
        "set how reliable each cue is."
    ]
    yield Table(
        ("round", *cues, "shown to be used"),
        [
            (str(number), *(f"{value:.2f}" for value in record["config"]), ", ".join(record["used"]) or "-")
            for number, record in enumerate(result["rounds"], start=1)
        ],
    )
    if undetected := [name for name in perceived if name not in result["rounds"][0]["used"]]:
        yield [
            f"The first round misses {join_names(undetected)}: a subject ignores an uninformative cue, "
            "whether it perceives it or not. So polspace makes the undetected cues informative, lets the "
            "subject adapt, and tests again."
        ]
    yield from describe_identification(result | {"rounds": []})
    yield [f"The same, with figures: {result['report']}"]
