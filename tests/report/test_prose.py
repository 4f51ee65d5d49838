"""The text of notes and reasons, and the references to parameters in each output format."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.inference.codes import Note, NoteCode, Reason, ReasonCode
from polspace.report.html import render_prose
from polspace.report.notes import format_note
from polspace.report.reasons import format_reason


@pytest.fixture
def collinear_log():
    """A log whose result has a note that refers to `rule` and `group`."""
    rng = np.random.default_rng(0)
    cue, noise, jitter = rng.normal(size=(3, 600))
    return pd.DataFrame({"cue": cue, "copy": cue + 0.01 * jitter, "force": cue + noise})


@pytest.mark.parametrize("code", ReasonCode)
def test_every_reason_code_has_clause(code):
    assert re.fullmatch(r"[a-z][^{}]+[^.]", format_reason(Reason(code, ("cue",))))


@pytest.mark.parametrize("code", NoteCode)
def test_every_note_code_has_sentence(code):
    numbers = ("fraction", "value", "cluster_count", "sample_row_count", "row_count", "round_count")
    arguments = {"column": "cue", "features": ["cue"], "predictors": ["copy"], "hidden": [8]}
    assert re.fullmatch(r"[^{}]+\.", format_note(Note(code, arguments | dict.fromkeys(numbers, 1))))


def test_python_output_names_parameters(collinear_log, tmp_path):
    result = polspace.identify(collinear_log, action="force", report=tmp_path / "report.html")
    assert "`rule='combinatorial'`" in repr(result)
    for markup in (result._repr_html_(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "<code>rule=&#x27;combinatorial&#x27;</code>" in markup
        assert "`" not in markup


@pytest.mark.parametrize("options", [[], ["--by", "subject"]])
def test_command_output_names_flags(collinear_log, options, run, tmp_path):
    if options:
        collinear_log["subject"] = np.repeat(["a", "b"], 300)
    collinear_log.to_csv(tmp_path / "log.csv", index=False)
    arguments = ["identify", tmp_path / "log.csv", "--action", "force", *options]
    _, output, _ = run(*arguments, "--report", tmp_path / "report.html")
    assert "--rule combinatorial shows" in " ".join(output.split())
    assert "<code>--rule combinatorial</code>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "`rule='combinatorial'`" in json.dumps(json.loads(run(*arguments, "--json")[1]))


def test_render_prose_escapes_markup_inside_and_outside_references():
    assert render_prose("<b>\x1b `where=a<b` & `study next`, `") == (
        "&lt;b&gt;\\x1b <code>where=a&lt;b</code> &amp; <code>study next</code>, `"
    )
