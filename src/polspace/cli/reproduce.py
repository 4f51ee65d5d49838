"""`polspace reproduce`."""

from typing import Any

import click

import polspace
from polspace.cli import options
from polspace.cli.options import PATH, option
from polspace.cli.output import run_and_print


@click.command(epilog="EXPERIMENT is grid, continuous-grid, minigolf, car, cloning or bounds.")
@click.argument("experiment")
@option(
    "--out",
    "DIR",
    "The directory for the figures and the CSV. An interrupted experiment resumes from it.",
    type=PATH,
    required=True,
)
@options.overwrite
@option("--runs", "N", "The number of runs. Default: the published number.", type=int)
@click.option("--quick", is_flag=True, help="A smoke test of two small runs.")
@options.workers
@options.seed
@options.as_json
def reproduce(**arguments: Any) -> None:
    """Run one of the published experiments."""
    run_and_print(polspace.reproduce, "Runs", **arguments)
