"""`polspace identify`."""

from functools import partial
from typing import Any

import click

import polspace
from polspace.cli import options, parsing
from polspace.cli.output import run_and_print
from polspace.cli.table import FILE_HELP, table_options


@click.command(epilog=FILE_HELP)
@table_options
@options.repeatable_option(
    "--by",
    "COL",
    "Identify each subject in this column separately, and summarise the results.",
    partial(parsing.get_single_value, option="--by"),
)
@options.choice_option(
    "--rule",
    ["simplified", "combinatorial"],
    "Test each feature once, or find every minimal set that explains the decisions.",
)
@options.test
@options.option("--max-fits", "N", "The maximum number of model fits for the combinatorial rule.", 5000)
@options.workers
@options.report
@options.overwrite
@options.as_json
def identify(**arguments: Any) -> None:
    """Find the inputs that an agent's decisions depend on.

    One row is one decision. Lists are comma-separated, options can repeat, and column lists take * patterns.
    """
    run_and_print(polspace.identify, "Subjects", **arguments)
