"""`polspace clone`, `plan` and `choose-task`."""

from typing import Any

import click

import polspace
from polspace.cli import options
from polspace.cli.options import PATH, option
from polspace.cli.output import run_and_print
from polspace.cli.table import FILE_HELP, table_options

result_option = option(
    "--from result", "RESULT.json", "Instead of --uses: the features of an earlier result.", type=PATH
)


@click.command(epilog=FILE_HELP)
@table_options
@option("--out", "POLICY.json", "The policy file to write.", type=PATH, required=True)
@options.overwrite
@options.repeatable_option("--uses", "F,...", "The clone's features. Default: selected from the log.")
@result_option
@options.test
@options.as_json
def clone(**arguments: Any) -> None:
    """Fit a policy restricted to the features that the agent uses."""
    run_and_print(polspace.clone, **arguments)


@click.command(epilog=FILE_HELP)
@table_options
@option("--effect", "E", "The smallest effect to detect.", 0.05)
@option("--power", "P", "The probability of detecting that effect.", 0.8)
@options.as_json
def plan(**arguments: Any) -> None:
    """From a pilot, find the episodes needed to detect an effect."""
    run_and_print(polspace.plan, **arguments)


@click.command(epilog=options.ENV_HELP)
@click.argument("env")
@options.uses
@result_option
@option("--target", "RETURN", "Search for this mean return instead of the maximum.", type=float)
@option("--runs", "N", "The number of agents to train at each point of the curve.", 4)
@options.seed
@options.report
@options.overwrite
@options.as_json
def choose_task(**arguments: Any) -> None:
    """Find the configuration that maximises an agent's return."""
    run_and_print(polspace.choose_task, "Training", **arguments)
