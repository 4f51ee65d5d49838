"""The command line parses, calls the library and prints."""

import errno
import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import metadata

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.cli import parsing
from polspace.cli.main import commands


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rng = np.random.default_rng(0)
    cue = rng.normal(size=600)
    table = {
        "who": np.repeat(["ann", "bob"], 300),
        "day": np.arange(600) // 30,
        "cue": cue,
        "[red]größe": rng.normal(size=600),
        "choice": np.where(2 * cue + rng.logistic(size=600) > 0, "right", "left"),
        "reward": rng.integers(2, size=600),
    }
    path = tmp_path_factory.mktemp("cli") / "log.csv"
    pd.DataFrame(table).to_csv(path, index=False)
    return path


def test_json_equals_library_result(run, log):
    options = "--action choice --episode day --cluster who --lag choice:1,reward:1 --missing cue:-99 --seed 3"
    options += " --derive double=cue*reward_lag1 --group past=choice_lag1,reward_lag1 --test wilks --json"
    status, out, err = run("identify", log, *options.split(), "--where", "day NOT IN (0, 1)")
    expected = polspace.identify(
        log,
        action="choice",
        episode="day",
        cluster="who",
        lag={"choice": 1, "reward": 1},
        derive={"double": "cue*reward_lag1"},
        group={"past": ["choice_lag1", "reward_lag1"]},
        where="day > 1",
        test="wilks",
    )
    assert (status, err) == (0, "")
    assert json.loads(out) == expected.to_dict()
    assert (list(expected.used), json.loads(out)["decisions"]) == (["cue"], 18 * 29)


def test_text_output_preserves_column_names(run, log):
    status, out, _ = run("identify", log, "--action", "choice", "--episode", "day")
    assert status == 0
    assert "[red]größe" in out


def test_by_returns_one_result_per_subject(run, log):
    status, out, err = run("identify", log, "--action", "choice", "--episode", "day", "--by", "who", "--json")
    document = json.loads(out)
    assert (status, err, document["by"], list(document["results"])) == (0, "", "who", ["ann", "bob"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--action"),
        ("--action choise", "Did you mean 'choice'?"),
        ("--action choice --epsiode day", "--episode"),
        ("--action choice --rule best", "simplified"),
        ("--action choice --alpha 5", "alpha"),
        ("--action choice --lag choice", "COL:K"),
        ("--action choice --group cue", "NAME=COL"),
        ("--action choice --available left", "ACTION:COL"),
        ("--action choice --by who --by day", "one column"),
        ("--action choice --derive a=cue --derive a=-cue", "twice"),
    ],
)
def test_invalid_input_exits_with_short_message(run, log, options, message):
    status, out, err = run("identify", log, *options.split(), "--json")
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2


def test_parsers_accept_delimiters_in_names():
    assert parsing.parse_lags(["a:b:2,c,d:1", "c,d:3"]) == {"a:b": 2, "c,d": 3}
    assert parsing.parse_missing_codes(["-1,a:b:99", "none"]) == ["-1", {"a:b": "99"}, "none"]
    assert parsing.parse_groups(["g=a=1,b", "g=c"]) == {"g": ["a=1,b", "c"]}
    assert parsing.parse_derived_columns(["same=greatest(a, b)=c"]) == {"same": "greatest(a, b)=c"}
    assert parsing.parse_per_action(["t=1:bus, min,2:car:min", "t=3:x"]) == {
        "t": {"1": "bus, min", "2": "car:min", "3": "x"}
    }


def test_version_and_help(run):
    assert run("--version") == (0, f"polspace {metadata.version('polspace')}\n", "")
    status, out, _ = run()
    assert status == 0
    assert "identify" in out


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "polspace", "identify", "--help"]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--per-action" in completed.stdout
    assert not {"numpy", "duckdb"} & {
        line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()
    }


def test_ascii_terminal_and_closed_pipe_print_no_traceback(log):
    command = [sys.executable, "-m", "polspace", "identify", log, "--action", "choice", "--episode", "day"]
    completed = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (completed.returncode, completed.stderr) == (0, b"")

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def iter_command_paths(command=commands, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_command_paths(subcommand, (*path, name))


class FullStream(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("path", list(iter_command_paths()), ids=" ".join)
def test_help_of_every_command_reports_full_stdout(run, path):
    with redirect_stdout(FullStream()):
        status, _, err = run(*path, "--help")
    assert (status, err) == (2, "polspace: Cannot write to standard output: No space left on device.\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", ["", "--version", "study --help", "identify log.csv --action choice --features cue"]
)
def test_unwritable_stdout_exits_without_traceback(log, arguments):
    command = [sys.executable, "-m", "polspace", *arguments.split()]
    options = {"cwd": log.parent, "stderr": subprocess.PIPE, "text": True}
    with open("/dev/full", "w") as full_device:
        completed = subprocess.run(command, stdout=full_device, **options)
    assert completed.returncode == 2
    assert completed.stderr == f"polspace: Cannot write to standard output: {os.strerror(errno.ENOSPC)}.\n"

    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as closed_pipe:
        completed = subprocess.run(command, stdout=closed_pipe, **options)
    assert (completed.returncode, completed.stderr) == (141, "")


def test_closed_stdout_and_full_stderr_exit_with_error(run):
    with redirect_stdout(None):
        status, _, err = run("--version")
    assert (status, err.count("\n")) == (2, 1)
    with redirect_stderr(FullStream()):
        assert run("no-such-command") == (2, "", "")
