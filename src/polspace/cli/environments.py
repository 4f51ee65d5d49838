"""`polspace envs`, `simulate` and `probe`."""

from typing import Any

import click

import polspace
from polspace.cli import options
from polspace.cli.output import run_and_print


@click.command(epilog="Pass ENV to describe only that environment.")
@click.argument("env", required=False)
@options.as_json
def envs(**arguments: Any) -> None:
    """List the environments and their features."""
    run_and_print(polspace.environments, **arguments)


@click.command(epilog=options.ENV_HELP)
@click.argument("env")
@options.log_output
@options.overwrite
@options.uses
@options.episodes
@options.config_option("The configuration. Default: the environment's default.")
@options.seed
@options.as_json
def simulate(**arguments: Any) -> None:
    """Train an agent on some features, and log its decisions."""
    run_and_print(polspace.simulate, "Training", **arguments)


@click.command(epilog=options.ENV_HELP)
@click.argument("env")
@options.uses
@options.strategy
@options.rounds
@options.option("--episodes", "N", "The number of episodes in each round.", 100)
@options.config_option("The first round's configuration.")
@options.test
@options.error_rate
@options.seed
@options.report
@options.overwrite
@options.as_json
def probe(**arguments: Any) -> None:
    """Reconfigure an environment to identify an agent's features."""
    run_and_print(polspace.probe, "Rounds", **arguments)
