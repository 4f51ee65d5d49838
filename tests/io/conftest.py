"""Fixtures for the tests of `polspace.io`."""

import pytest

from polspace.data.dataset import Dataset
from tests.io.loading import load_table


@pytest.fixture
def load_content(tmp_path):
    """A function that saves text or bytes as the file `name` in `tmp_path`, and loads the file."""

    def load_content(content, name="log.csv", **options) -> Dataset:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_table(tmp_path / name, **options)

    return load_content
