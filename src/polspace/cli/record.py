"""`polspace record`."""

from typing import Any

import click

import polspace
from polspace.cli import options, parsing
from polspace.cli.options import option, repeatable_option
from polspace.cli.output import run_and_print


@click.command(
    epilog="ENV_ID is a Gymnasium ID, or module:attribute for an environment or a function that creates one."
)
@click.argument("env", metavar="ENV_ID")
@option(
    "--agent",
    "MODULE:ATTRIBUTE",
    "A function of the observation, an object with predict, or a clone's .json.",
    required=True,
)
@options.log_output
@options.overwrite
@options.episodes
@repeatable_option("--names", "NAME,...", "A name for each element of the observation.")
@click.option("--deterministic", is_flag=True, help="Pass deterministic=True to the agent.")
@option("--max-steps", "N", "Truncate an episode after this many steps.", 10_000)
@repeatable_option(
    "--make-with",
    "NAME=VALUE",
    "A keyword argument of the environment, such as g=5.0.",
    parsing.parse_keywords,
)
@options.config_option("The configuration, for a built-in environment.")
@options.seed
@options.as_json
def record(agent: str, **arguments: Any) -> None:
    """Log any agent in any Gymnasium environment."""
    agent_or_policy = polspace.load_policy(agent) if agent.lower().endswith(".json") else agent
    try:
        run_and_print(polspace.record, "Episodes", agent=agent_or_policy, **arguments)
    except (KeyboardInterrupt, SystemExit) as interrupt:
        # These exceptions exit silently, so print the notes that name the file of completed episodes.
        for note in getattr(interrupt, "__notes__", ()):
            click.echo(f"polspace: Interrupted. {note}", err=True)
        raise
