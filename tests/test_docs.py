"""The examples in the README and the manual run as written, each page in an empty directory."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from polspace.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_console_block(block, capsys):
    """Run each `$ polspace` line. Where output is shown it must match, and `…` matches any text."""
    for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, expected_output = example.partition("\n")
        if "rat.csv.gz" in command:
            if "POLSPACE_DATA" not in os.environ:
                continue
            shutil.copy(Path(os.environ["POLSPACE_DATA"], "rat", "rat.csv.gz"), ".")
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command, comments=True)[1:])
        captured = capsys.readouterr()
        assert exit_info.value.code == 0, captured.err
        if expected_output.strip():
            pattern = ".*".join(re.escape(part.strip()) for part in expected_output.split("…"))
            assert re.fullmatch(pattern, captured.out.strip(), re.DOTALL), captured.out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_with_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "console":
            run_console_block(block, capsys)
        elif language == "python" and (file_header := re.match(r"# (\w+\.py)\n", block)):
            Path(file_header[1]).write_text(block)
        elif language == "python":
            exec(block, namespace)


def test_manual_includes_source_of_benchmarked_boat_environment():
    assert (ROOT / "tests/support/boat.py").read_text() in (ROOT / "docs/environments.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
