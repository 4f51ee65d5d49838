"""Options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from polspace.cli import parsing
from polspace.design.strategies import STRATEGIES

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path, readable=False)
ENV_HELP = "ENV is an environment that `polspace envs` lists, or module:attribute for your own."


def option(declarations: str, metavar: str, help: str, default: Any = None, **attributes: Any) -> Decorator:
    """Declare an option that takes one value.

    Args:
        declarations: The flag, optionally followed by a space and the name of the Python parameter.
        metavar: The value's placeholder in the help.
        help: The help text.
        default: The default value, which the help shows unless it is None.
        **attributes: Other keywords of `click.option`.
    """
    if default is not None:
        attributes |= {"default": default, "show_default": True}
    return click.option(*declarations.split(), metavar=metavar, help=help, **attributes)


def repeatable_option(
    flag: str, metavar: str, help: str, parse: Callable[[Any], object] = lambda values: values
) -> Decorator:
    """Declare an option that can be repeated. `parse` receives the list of values, or None if it is empty."""

    def parse_values(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> object:
        return parse(list(values) or None)

    return option(flag, metavar, help, multiple=True, callback=parse_values)


def choice_option(flag: str, choices: Sequence[str], help: str) -> Decorator:
    """Declare an option that takes one of `choices`, by default the first."""
    return click.option(flag, type=click.Choice(choices), default=choices[0], show_default=True, help=help)


def config_option(help: str) -> Decorator:
    """Declare `--config`, a list of numbers."""
    return repeatable_option("--config", "X,...", help, parsing.parse_numbers)


def combine_options(*decorators: Decorator) -> Decorator:
    """Combine `decorators` into one. The help lists their options in the same order."""

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")
report = option("--report", "FILE.html", "Also write a self-contained page with figures.", type=PATH)
log_output = option(
    "--out", "FILE", "The log to write: .csv, .tsv, .csv.gz, .parquet or .jsonl.", type=PATH, required=True
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the output file even if polspace did not write it."
)
episodes = option("--episodes", "N", "The number of episodes to log.", 100)
seed = option("--seed", "S", "The random seed.", 0, type=click.IntRange(min=0))
test = choice_option(
    "--test",
    ["robust", "wilks"],
    "robust allows for dependent decisions; wilks is the textbook likelihood-ratio test.",
)
error_rate = combine_options(
    option("--alpha", "P", 'The family-wise error rate: the probability of any false "used".', 0.05),
    choice_option(
        "--correction",
        ["holm", "fdr", "none"],
        "The correction for multiple testing. With fdr, alpha is the false discovery rate; with none, "
        "the error rate of each feature.",
    ),
)
policy = choice_option(
    "--policy",
    ["auto", "softmax", "gaussian", "neural"],
    "softmax is a linear model of a discrete action, and gaussian of a continuous one. neural is a network. "
    "auto selects by the action column and the fit of the linear model.",
)
missing = repeatable_option(
    "--missing",
    "[COL:]VALUE,...",
    "Codes for a missing value, such as choice:-1.",
    parsing.parse_missing_codes,
)
encoding = option(
    "--encoding", "NAME", "The character encoding of text files, such as utf-16. Default: utf-8."
)
where = repeatable_option("--where", "EXPR", "Keep the rows where this DuckDB expression is true.")
ignore = repeatable_option("--ignore", "COL,...", "Columns that are not candidates.")
categorical = repeatable_option("--categorical", "COL,...", "Numeric columns to treat as categories.")
uses = repeatable_option(
    "--uses", "F,...", "The features that the simulated agent observes. Accepts * patterns."
)
strategy = choice_option(
    "--strategy",
    list(STRATEGIES),
    "The method that selects the next configuration. A table of trials supports only information.",
)
rounds = option(
    "--rounds", "R", "The maximum number of rounds, including the first. alpha covers them all.", 10
)
workers = combine_options(
    option("--workers", "N", "The number of processes. Default: one for each core, for long jobs.", type=int),
    option("--scheduler", "ADDRESS", "Instead of --workers: a Dask cluster, such as tcp://127.0.0.1:8786."),
)
