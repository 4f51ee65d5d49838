"""Storage of arrays in a scratch file, which is much faster than parsing a large log again on each pass."""

from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import numpy as np

from polspace.io.columns import Array
from polspace.io.readers.source import create_scratch_error

_SCREENING_SAMPLE_SIZE = 64
_ALIGNMENT_BYTES = 8


class SpillFile[K]:
    """A file of one-dimensional arrays, each in the smallest dtype that represents it exactly.

    Args:
        arrays: The arrays to write.
        directory: The directory in which to create the file. Its owner removes the file.

    Raises:
        UnsplittableError: The file cannot be written.
    """

    def __init__(self, arrays: Mapping[K, Array], directory: Path) -> None:
        self._path = directory / uuid4().hex  # a job that a cluster runs twice must not share a file
        self._extents: dict[K, tuple[int, int, str]] = {}
        """The start offset, the stop offset and the dtype of each array."""
        try:
            with self._path.open("wb") as file:
                for key, array in arrays.items():
                    start, compact = file.tell(), _downcast_array(array)
                    file.write(compact.data)
                    file.write(bytes(-compact.nbytes % _ALIGNMENT_BYTES))
                    self._extents[key] = (start, start + compact.nbytes, compact.dtype.str)
        except OSError as error:
            raise create_scratch_error(error) from error

    def map_arrays(self) -> dict[K, Array]:
        """Return read-only views of the arrays. The file is memory-mapped only while they are referenced."""
        content = np.asarray(np.memmap(self._path, mode="r"))
        return {key: content[start:stop].view(dtype) for key, (start, stop, dtype) in self._extents.items()}


def _downcast_array(array: Array) -> Array:
    sample = array[:_SCREENING_SAMPLE_SIZE]
    with np.errstate(all="ignore"):
        for dtype in (np.int8, np.int16, np.float32 if array.dtype.kind == "f" else np.int32):
            if _is_equal(sample.astype(dtype), sample):
                compact = array.astype(dtype)
                if _is_equal(compact, array):
                    return compact
    return np.ascontiguousarray(array)


def _is_equal(first: Array, second: Array) -> bool:
    # The comparison that treats NaNs as equal is slower, so it comes second.
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True)
