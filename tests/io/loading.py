"""Helpers that load a generated table whole or in chunks."""

import numpy as np

from polspace.data import chunked
from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import Dataset
from polspace.io.pipeline import load_data
from polspace.parallel.executor import JobExecutor


def load_table(data, **options) -> Dataset:
    """Load `data` whole. The action column is `choice` unless `options` name another."""
    return load_data(data, ColumnSpec(**{"action": "choice"} | options))


def load_csv(directory, columns, separator=",", **options) -> Dataset:
    """Save `columns` as quoted text, and load the file."""
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    lines = [separator.join('"' + str(cell).replace('"', '""') + '"' for cell in row) for row in rows]
    (path := directory / "log.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return load_table(path, **options)


def get_inputs(dataset: Dataset):
    """Return the encoded input columns by name, as lists."""
    return dict(zip(dataset.columns, dataset.inputs.tolist(), strict=True))


def set_chunk_limits(monkeypatch, max_row_count=2000, chunk_row_count=700):
    """Make tables of over `max_row_count` rows load in chunks of about `chunk_row_count` rows."""
    monkeypatch.setattr(chunked, "MAX_ROW_COUNT", max_row_count)
    monkeypatch.setattr(chunked, "CHUNK_CELL_COUNT", 20 * chunk_row_count)


def concatenate_all_chunks(chunked_dataset: chunked.LongLog) -> Dataset:
    """Assert that the dataset is chunked, and return all of its rows in memory."""
    assert isinstance(chunked_dataset, chunked.ChunkedDataset)
    return chunked.load_row_spans(chunked_dataset._chunks, [slice(0, chunked_dataset.row_count)])


def load_in_chunks(monkeypatch, data, **options) -> Dataset:
    """Load a few thousand rows in chunks, and concatenate the chunks."""
    set_chunk_limits(monkeypatch, max_row_count=1000)
    with JobExecutor(1) as executor:
        return concatenate_all_chunks(load_data(data, ColumnSpec(**{"action": "choice"} | options), executor))


def assert_chunked_load_equals_whole_load(data, **options):
    """Compare the two datasets field by field. Call `set_chunk_limits` first."""
    expected = load_table(data, **options)
    with JobExecutor() as executor:
        chunked_dataset: chunked.LongLog = load_data(data, ColumnSpec(**options), executor)
        actual = concatenate_all_chunks(chunked_dataset)
    for actual_part, expected_part in zip(
        (actual, *actual.actions), (expected, *expected.actions), strict=True
    ):
        for name in vars(actual_part).keys() - {"actions", "inputs"}:
            np.testing.assert_equal(vars(actual_part)[name], vars(expected_part)[name], err_msg=name)
    np.testing.assert_equal(
        (chunked_dataset.episode_count, chunked_dataset.cluster_edges, chunked_dataset.label_counts),
        (expected.episode_count, expected.cluster_edges, expected.label_counts),
    )
