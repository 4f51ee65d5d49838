"""`polspace study`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import polspace
from polspace.cli import options, parsing
from polspace.cli.options import PATH, option, repeatable_option
from polspace.cli.output import open_progress_bar, print_result, run_and_print

directory_argument = click.argument("directory", metavar="DIR", type=PATH)


@click.group()
def study() -> None:
    """Probe a person or a robot, one round at a time."""


@study.command()
@directory_argument
@option("--env", "ENV", options.ENV_HELP)
@option("--candidates", "FILE", "Instead of --env: a table of candidate trials.", type=PATH)
@repeatable_option("--action", "COL,...", "The column of your logs that will hold the decision.")
@repeatable_option(
    "--episode",
    "COL",
    "The column that will name the episode or session.",
    partial(parsing.get_single_value, option="--episode"),
)
@repeatable_option("--features", "COL,...", "The candidates' inputs. Default: every column.")
@options.ignore
@options.categorical
@options.encoding
@options.policy
@option("--trials", "N", "The number of trials in each round.", 200)
@options.rounds
@options.strategy
@options.test
@options.error_rate
@options.seed
@options.as_json
def init(directory: Path, as_json: bool, **arguments: Any) -> None:
    """Start a study in DIR, on an environment or on a table of trials."""
    print_result(polspace.Study.init(directory, **arguments).status(), as_json)


@study.command("next")
@directory_argument
@option("--out", "FILE", "Write the selected candidate trials to this file.", type=PATH)
@options.overwrite
@options.as_json
def next_round(directory: Path, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Design the next round's configuration or trials."""
    with open_progress_bar("Designing the round") as progress:
        if progress:
            progress(0, 1)
        proposal = polspace.Study(directory).next(out, overwrite=overwrite)
    print_result(proposal, as_json)


@study.command()
@directory_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@options.config_option("The configuration used, if it differs from the one that next proposed.")
@options.missing
@options.where
@options.encoding
@options.as_json
def add(directory: Path, files: tuple[Path, ...], **arguments: Any) -> None:
    """Add the log of one round."""
    run_and_print(partial(polspace.Study(directory).add, list(files)), **arguments)


@study.command()
@directory_argument
@options.report
@options.overwrite
@options.as_json
def status(directory: Path, **arguments: Any) -> None:
    """Print the verdicts of the rounds so far."""
    run_and_print(polspace.Study(directory).status, **arguments)
