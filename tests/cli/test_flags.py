"""References to Python parameters are shown as flags by the command."""

import pytest

from polspace import InputError
from polspace.cli.flags import format_flags
from polspace.cli.main import commands
from polspace.errors import format_argument


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("`alpha`", "--alpha"),
        ("`episode_end`", "--episode-end"),
        ("`result`", "--from"),
        ("`constant=False`", "--no-constant"),
        ("`deterministic=True`", "--deterministic"),
        ("`policy='neural'`", "--policy neural"),
        ("`features=['cue', 'left side']`", "--features 'cue,left side'"),
        ("`lag={'choice': 1}`", "--lag choice:1"),
        ("`missing={'choice': [-1, 9]}`", "--missing choice:-1,choice:9"),
        ("`derive={'gap': 'a - b', 'sum': 'a+b'}`", "--derive 'gap=a - b' --derive sum=a+b"),
        ("`per_action={'price': {'bus': 'fare'}}`", "--per-action price=bus:fare"),
        (format_argument("ignore", "a`b`"), "--ignore 'a`b`'"),
        ("`collect` and `study next`", "`collect` and `study next`"),
    ],
)
def test_format_flags_rewrites_references(reference, expected):
    assert format_flags(f"Pass {reference}.", commands) == f"Pass {expected}."


def test_input_error_carries_first_parameter():
    assert InputError("`alpha` must be below 1, or `correction='none'`.").parameter == "alpha"
    assert InputError("The table has no rows.").parameter is None
