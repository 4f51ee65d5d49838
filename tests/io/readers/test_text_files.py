"""Text files: encodings, footers in gzipped files, and a missing header."""

import gc
import gzip
import json
import tempfile

import numpy as np
import pytest

from polspace.data.dataset import Dataset
from polspace.errors import InputError
from tests.io.loading import get_inputs, load_in_chunks, load_table

RECORDS = [{"durée": row / 4, "choice": ["€", "é"][row % 2]} for row in range(3000)]


def save_records(path, encoding):
    if ".jsonl" in path.name:
        lines = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
    else:
        separator = "\t" if ".tsv" in path.name else ","
        lines = [separator.join(map(str, row)) for row in [RECORDS[0], *map(dict.values, RECORDS)]]
    content = "\r\n".join(lines).encode(encoding)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def assert_matches_records(dataset: Dataset):
    assert get_inputs(dataset) == {"durée": [record["durée"] for record in RECORDS]}
    [action] = dataset.actions
    assert [action.labels[index] for index in action.action_index] == [record["choice"] for record in RECORDS]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.jsonl", "log.jsonl.gz"])
def test_non_utf8_file_loads_only_with_encoding_option(tmp_path, name, encoding):
    path = save_records(tmp_path / name, encoding)
    with pytest.raises(InputError, match=r"UTF-8.*`encoding="):
        load_table(path)
    assert_matches_records(load_table(path, encoding=encoding))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "UTF8"])
@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_encoding_applies_to_chunks(tmp_path, monkeypatch, name, encoding):
    path = save_records(tmp_path / name, encoding)
    assert_matches_records(load_in_chunks(monkeypatch, path, encoding=encoding))


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-17", "`encoding` must name"), ("hex", "`encoding` must name"), ("ascii", "not ascii text")],
)
def test_wrong_encoding_raises(tmp_path, name, encoding, message):
    with pytest.raises(InputError, match=message):
        load_table(save_records(tmp_path / name, "utf-8"), encoding=encoding)


def test_undecodable_last_row_raises(tmp_path):
    (path := tmp_path / "log.csv").write_bytes(b"x,choice\n" + b"1,a\n2,b\n" * 9000 + b"3,\xe9\n")
    with pytest.raises(InputError, match="`encoding="):
        load_table(path)


def test_decoded_copy_of_json_is_removed(tmp_path, monkeypatch):
    (scratch_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch_directory))
    load_table(save_records(tmp_path / "log.jsonl", "utf-16"), encoding="utf-16")
    gc.collect()
    assert not list(scratch_directory.iterdir())


@pytest.mark.parametrize("is_chunked", [False, True])
def test_mean_row_of_large_gzipped_file_is_skipped(tmp_path, monkeypatch, is_chunked):
    cues = np.random.default_rng(0).normal(size=10_000).tolist()
    lines = ["trial,cue,choice", *(f"{row},{cue},{row % 3}" for row, cue in enumerate(cues))]
    text = "\n".join([*lines, f"Mean,{np.mean(cues)},0.9999\n"])
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert path.stat().st_size > 2**16
    dataset = (
        load_in_chunks(monkeypatch, path, features="cue") if is_chunked else load_table(path, features="cue")
    )
    assert get_inputs(dataset) == {"cue": cues}
    assert dataset.actions[0].labels == ("0", "1", "2")
    assert "skipped 1 row of totals" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("-0.5\t1.25\t0\n0.75\t2\t1\n1\t3\t0\n", "choice"),
        ("-0.5\t1.25\t0\n0.75\t2\t1\n1\t3\t0\n", "0"),
        ("3,left\n4,right\n5,left\n", "choice"),
        ("0,5;a\n1,5;b\n2,5;a\n", "choice"),
    ],
)
def test_file_without_header_raises(tmp_path, text, action):
    (path := tmp_path / "log.tsv").write_text(text)
    with pytest.raises(InputError, match="has no header"):
        load_table(path, action=action)


@pytest.mark.parametrize(
    ("header", "action"), [("0,1", "1"), ("400.5,choice", "choice"), ("2019,2024", "2024")]
)
def test_numeric_column_names_are_a_header(tmp_path, header, action):
    (path := tmp_path / "log.csv").write_text(f"{header}\n0.5,7\n1.5,8\n")
    assert load_table(path, action=action).inputs.tolist() == [[0.5, 1.5]]


def test_misspelled_action_with_repeated_header_raises_unknown_column(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,choice\n1,a\n2,b\n" * 2)
    with pytest.raises(InputError, match="Did you mean 'choice'"):
        load_table(path, action="choise")
