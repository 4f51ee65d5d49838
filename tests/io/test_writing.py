"""Overwrite protection and atomic writes, in every command that writes a file."""

import json
import os
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.cli.main import commands
from polspace.io import streaming, temporary, writer
from polspace.io.atomic import Destination
from polspace.parallel.executor import JobExecutor

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and signals")
LOG_NAMES = ["log.csv", "log.tsv", "log.csv.gz", "log.parquet", "log.jsonl"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def record_log(out, agent=lambda _: 0, episodes=2, **options):
    return polspace.record("CartPole-v1", agent=agent, episodes=episodes, out=out, **options)


def assert_not_called(*_):
    pytest.fail("The agent was called before the destination was checked.")


def create_failing_agent(error, call_count=35):
    """A constant action ends a CartPole episode in 8 to 11 steps, so 35 calls finish three or four."""
    calls = iter(range(call_count))

    def choose_action(_):
        if next(calls, None) is None:
            raise error
        return 0

    return choose_action


def write_choices(path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(200, 2)), columns=["cue", "other"])
    log.assign(choice=1 * (2 * log.cue + rng.logistic(size=200) > 0)).to_csv(path, index=False)
    return path


def save_frame(frame, name):
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        frame.to_csv(name, index=False, sep="\t" if name.endswith(".tsv") else ",")


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def iter_commands(group):
    for command in group.commands.values():
        yield from iter_commands(command) if hasattr(command, "commands") else [command]


def test_every_command_with_an_output_has_overwrite():
    option_names = {
        command.name: {option.name for option in command.params} for command in iter_commands(commands)
    }
    writing_commands = {name for name, names in option_names.items() if names & {"out", "report"}}
    assert len(writing_commands) >= 10
    assert writing_commands == {name for name, names in option_names.items() if "overwrite" in names}


@pytest.mark.parametrize("name", LOG_NAMES)
def test_record_replaces_only_a_log_with_the_same_columns(name):
    record_log(name)
    frame = pd.DataFrame(record_log(name).table)
    for foreign_frame in (frame.assign(comment="mine"), frame[["episode", "step", "reward"]]):
        save_frame(foreign_frame, name)
        original_content = Path(name).read_bytes()
        with pytest.raises(polspace.InputError, match="overwrite=True"):
            record_log(name, agent=assert_not_called)
        assert Path(name).read_bytes() == original_content
    record_log(name, overwrite=True)
    assert next(writer.iter_rows(Path(name), Path(name))) == list(frame)


@pytest.mark.parametrize("name", LOG_NAMES)
def test_record_does_not_overwrite_binary_file(name):
    Path(name).write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(polspace.InputError, match="something other than a log"):
        record_log(name)


def test_simulate_replaces_foreign_log_only_with_overwrite(run):
    Path("log.csv").write_text(content := "episode,step,lever,reward\n0,0,1,1\n")
    arguments = ["simulate", "cue-task", "--uses", "cue_0", "--episodes", 5, "--out", "log.csv"]
    status, _, error = run(*arguments)
    assert (status, error.count("\n"), Path("log.csv").read_text()) == (2, 1, content)
    assert "--out: log.csv" in error
    assert "--overwrite" in error
    assert [run(*arguments, *extra)[0] for extra in (["--overwrite"], [])] == [0, 0]


def test_record_keeps_concurrently_created_file_and_saves_episodes_separately():
    def create_file(completed_count, total_count):
        Path("log.csv").write_text("mine")

    with pytest.raises(polspace.InputError, match=r"2 finished episodes are saved in log\.partial-1\.csv"):
        record_log("log.csv", progress=create_file)
    assert Path("log.csv").read_text() == "mine"
    assert pd.read_csv("log.partial-1.csv").episode.nunique() == 2


def test_destination_is_checked_again_before_the_rename():
    def write_during_conflict():
        with Destination(Path("out.txt"), "out", "ours", lambda _: False).write_file() as temporary_file:
            temporary_file.write_text("ours")
            Path("out.txt").write_text("mine")

    with pytest.raises(polspace.InputError, match="something other than ours"):
        write_during_conflict()
    assert (os.listdir(), Path("out.txt").read_text()) == (["out.txt"], "mine")


def test_record_saves_finished_episodes_when_the_agent_raises():
    expected = pd.DataFrame(record_log("complete.csv", episodes=6).table)
    complete_content = Path("complete.csv").read_bytes()
    for out, saved_name in [
        ("new.csv.gz", "new.csv.gz"),
        ("new.csv.gz", "new.partial-1.csv.gz"),
        ("complete.csv", "complete.partial-1.csv"),
        ("complete.csv", "complete.partial-2.csv"),
    ]:
        with pytest.raises(polspace.InputError, match=f"broken.* saved in {saved_name}"):
            record_log(out, create_failing_agent(RuntimeError("broken")), episodes=6, overwrite=True)
        finished_row_count = np.flatnonzero(expected.terminated[:35])[-1] + 1
        pd.testing.assert_frame_equal(
            pd.read_csv(saved_name), expected[:finished_row_count], check_dtype=False
        )
    assert Path("complete.csv").read_bytes() == complete_content


def test_record_without_out_attaches_finished_episodes_to_the_error():
    with pytest.raises(polspace.InputError, match="attribute 'recording'") as raised:
        record_log(None, create_failing_agent(RuntimeError()), episodes=6)
    assert raised.value.recording.episodes == raised.value.recording.table["terminated"].sum() >= 3


def test_record_writes_nothing_if_no_episode_finished():
    with pytest.raises(polspace.InputError):
        record_log("log.csv", create_failing_agent(RuntimeError(), call_count=2))
    assert os.listdir() == []


def test_record_saves_finished_episodes_on_interrupt(run, monkeypatch):
    monkeypatch.setattr(
        polspace, "interrupted_agent", create_failing_agent(KeyboardInterrupt()), raising=False
    )
    status, _, error = run(
        "record", "CartPole-v1", "--agent", "polspace:interrupted_agent", "--out", "log.csv"
    )
    assert status == 130
    assert f"{pd.read_csv('log.csv').terminated.sum()} finished episodes are saved in log.csv" in error


def test_report_is_replaced_only_while_unedited(run):
    arguments = ["identify", write_choices("log.csv"), "--action", "choice", "--report", "r.html"]
    assert [run(*arguments)[0] for _ in range(2)] == [0, 0]
    edited_content = Path("r.html").read_bytes().replace(b"</h1>", b"</h1><p>My comment</p>", 1)
    Path("r.html").write_bytes(edited_content)
    status, _, error = run(*arguments)
    assert (status, "--overwrite" in error) == (2, True)
    with pytest.raises(polspace.InputError, match="edited"):
        polspace.identify("log.csv", action="choice").report("r.html")
    assert Path("r.html").read_bytes() == edited_content
    assert run(*arguments, "--overwrite")[0] == 0
    assert b"My comment" not in Path("r.html").read_bytes()


def test_policy_is_replaced_only_while_unedited(run):
    arguments = ["clone", write_choices("log.csv"), "--action", "choice", "--out", "p.json"]
    Path("p.json").write_bytes((Path(__file__).parents[1] / "stored/policy-1-linear.json").read_bytes())
    assert [run(*arguments)[0] for _ in range(2)] == [0, 0]
    Path("p.json").write_text(
        edited_content := json.dumps(json.loads(Path("p.json").read_text()) | {"constant": [3.0]})
    )
    assert run(*arguments)[0] == 2
    with pytest.raises(polspace.InputError, match="edited"):
        polspace.load_policy("p.json").save("p.json")
    assert Path("p.json").read_text() == edited_content
    assert run(*arguments, "--overwrite")[0] == 0
    assert polspace.load_policy("p.json").document["constant"] != [3.0]


def test_input_is_never_replaced_even_with_overwrite():
    pd.read_csv(write_choices("log.csv")).to_json("log.json", orient="records", lines=True)
    os.link("log.csv", "r.html")
    with pytest.raises(polspace.InputError, match="an input of this run"):
        polspace.clone("log.json", action="choice", out="./log.json", overwrite=True)
    with pytest.raises(polspace.InputError, match="an input of this run"):
        polspace.identify(["log.csv"], action="choice", report="r.html", overwrite=True)


@posix_only
def test_symlink_is_followed_and_its_target_is_checked():
    Path("target.txt").write_text("mine")
    Path("link.csv").symlink_to("target.txt")
    with pytest.raises(polspace.InputError, match="something other"):
        record_log("link.csv")
    record_log("link.csv", overwrite=True)
    record_log("link.csv", episodes=3)
    assert Path("link.csv").is_symlink()
    assert pd.read_csv("target.txt").episode.nunique() == 3


@posix_only
def test_named_pipe_is_never_replaced():
    os.mkfifo("pipe.csv")
    with pytest.raises(polspace.InputError, match="not a regular file"):
        record_log("pipe.csv", overwrite=True)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_replacement_keeps_the_mode(mode):
    record_log("log.csv")
    assert get_mode("log.csv") == 0o644
    os.chmod("log.csv", mode)
    record_log("log.csv")
    assert get_mode("log.csv") == mode
    with writer.create_log_destination("log.csv", None, False).write_file() as temporary_file:
        temporary_file.touch()
        assert get_mode(temporary_file.parent) == 0o700


@posix_only
def test_read_only_file_needs_overwrite():
    record_log("log.csv")
    os.chmod("log.csv", 0o444)
    with pytest.raises(polspace.InputError, match="read-only"):
        record_log("log.csv")
    record_log("log.csv", episodes=3, overwrite=True)
    assert (get_mode("log.csv"), pd.read_csv("log.csv").episode.nunique()) == (0o444, 3)


@posix_only
def test_content_is_synced_before_the_rename_and_the_directory_after(monkeypatch):
    fsync_calls = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: fsync_calls.append((os.fstat(fd).st_ino, os.path.exists("log.csv")))
    )
    record_log("log.csv")
    assert fsync_calls == [(os.stat("log.csv").st_ino, False), (os.stat(".").st_ino, True)]


def test_names_that_differ_in_case_are_written_unchanged():
    table = {"C": np.array([1, 2]), "c": np.array([3, 4]), 'a,"b"': np.array(["x", "=y"])}
    writer.write_table(table, writer.create_log_destination("t.csv", None, False))
    assert Path("t.csv").read_text() == 'C,c,"a,""b"""\n1,3,x\n2,4,\'=y\n'
    with pytest.raises(polspace.InputError, match="differ only in case"):
        writer.write_table(table, writer.create_log_destination("t.parquet", None, False))


HOLD_TEMPORARY_DIRECTORIES = """
import sys
from pathlib import Path
from polspace.design.storage.store import Store
from polspace.io.atomic import write_atomically
from polspace.io.streaming import _create_scratch_directory
from polspace.parallel.executor import JobExecutor

with write_atomically(Path("log.csv")) as file, Store("study").open_draft(), JobExecutor(1, None) as executor:
    file.write_text("half")
    (_create_scratch_directory(executor) / "chunk").touch()
    print("ready", flush=True)
    sys.stdin.read()
"""


@posix_only
def test_next_run_removes_temporary_directories_of_killed_process_only(tmp_path, monkeypatch):
    polspace.Study.init("study", candidates=write_choices("trials.csv"), action="key")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    foreign_directories = {
        Path(name) for name in (".polspace-notes", "polspace-analysis", "study/.draft-paper")
    }
    for directory in foreign_directories:
        directory.mkdir()
        os.utime(directory, (0, 0))

    def run_and_list_remaining():
        record_log("other.csv")
        polspace.Study("study")
        with JobExecutor(1, None) as executor:
            streaming._create_scratch_directory(executor)
        return {*Path().glob("*polspace-*"), *Path("study").glob(".draft-*")}

    command = [sys.executable, "-c", HOLD_TEMPORARY_DIRECTORIES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        assert len(run_and_list_remaining() - foreign_directories) == 3
        process.kill()
    assert run_and_list_remaining() == foreign_directories


def test_temporary_directory_of_another_host_is_removed_only_by_age(tmp_path):
    (directory := tmp_path / ".polspace-00000000-999999999-0123456789ab").mkdir()
    temporary.remove_stale_directories(tmp_path, ".polspace-")
    os.utime(directory, (0, time.time() - 2 * temporary.ABANDONED_AFTER_SECONDS))
    temporary.remove_stale_directories(tmp_path, ".polspace-", short_lived=False)
    assert directory.exists()
    temporary.remove_stale_directories(tmp_path, ".polspace-")
    assert not directory.exists()


def test_input_named_by_a_pattern_is_never_replaced():
    pd.read_csv(write_choices("log.csv")).to_json("log.json", orient="records", lines=True)
    with pytest.raises(polspace.InputError, match="an input of this run"):
        polspace.clone("*.json", action="choice", out="log.json", overwrite=True)
