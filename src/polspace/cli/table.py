"""The options that describe a table of decisions. Each maps to a keyword of the library."""

from functools import partial

import click

from polspace.cli import options, parsing
from polspace.cli.options import option, repeatable_option

FILE_HELP = (
    "FILE is CSV, TSV or JSON lines (also gzipped), Parquet, Arrow, .xlsx, NumPy (.npz, .npy), MATLAB, HDF5, "
    "Stata, SPSS, R (.rds, .rda), a Minari directory, or a pattern such as '*.csv'."
)

table_options = options.combine_options(
    click.argument("data", metavar="FILE...", nargs=-1, required=True, type=options.PATH),
    repeatable_option(
        "--action",
        "COL,...",
        "The action column, or one for each component of the action. Required, except for Minari.",
    ),
    repeatable_option(
        "--episode",
        "COL",
        "The column that identifies the episode or session. Default: each file is one episode.",
    ),
    repeatable_option(
        "--episode-end", "COL,...", "Instead of --episode: Boolean columns that mark each episode's last row."
    ),
    repeatable_option(
        "--order", "COL", "The column that sorts each episode's rows. Default: the file's order."
    ),
    repeatable_option(
        "--cluster",
        "COL",
        "The independent unit, if larger than an episode (a person with many sessions).",
        partial(parsing.get_single_value, option="--cluster"),
    ),
    options.missing,
    repeatable_option(
        "--long",
        "DECISION,ALTERNATIVE",
        "The file has a row for each alternative; --action marks the chosen one.",
    ),
    repeatable_option(
        "--features",
        "COL,...",
        "The candidates. Default: every column with no other role, except those that usually follow the "
        "decision (reward, rt, done, ...).",
    ),
    options.ignore,
    repeatable_option("--keep", "COL,...", "Inputs that are always in the policy and never tested."),
    click.option(
        "--constant/--no-constant", default=True, help="Keep a constant in the policy. On by default."
    ),
    repeatable_option("--group", "NAME=COL,...", "Test these columns as one feature.", parsing.parse_groups),
    options.categorical,
    repeatable_option(
        "--lag", "COL:K", "Add COL_lag1 ... COL_lagK, within each episode.", parsing.parse_lags
    ),
    click.option(
        "--lag-over",
        type=click.Choice(["all", "kept"]),
        help="Compute lags over all rows, or over those that --where keeps. Default: all. Required if most "
        "lags would come from removed rows.",
    ),
    repeatable_option(
        "--derive",
        "NAME=EXPR",
        "Add a feature from a DuckDB expression: stay=choice_lag1*reward_lag1.",
        parsing.parse_derived_columns,
    ),
    options.where,
    repeatable_option(
        "--per-action",
        "NAME=ACTION:COL,...",
        "A feature with a value for each action and one weight, such as a price.",
        parsing.parse_per_action,
    ),
    repeatable_option(
        "--available",
        "ACTION:COL,...",
        "Boolean columns that mark when each action is available.",
        partial(parsing.parse_action_columns, option="--available"),
    ),
    options.encoding,
    options.policy,
    option(
        "--hidden",
        "N[,N...]",
        "The number of units in each hidden layer of a network. Default: 4 to 16.",
        callback=lambda context, parameter, value: parsing.parse_layer_sizes(value),
    ),
    options.error_rate,
    options.seed,
)
