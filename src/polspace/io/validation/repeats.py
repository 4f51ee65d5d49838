"""Search for runs of rows that repeat earlier rows, up to the rounding of saved numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.io.columns import Array, find_run_starts
from polspace.io.row_hashes import Hashes, hash_runs, mix_bits

MIN_REPEAT_LENGTH = 16
_SAMPLE_SIZE = 2000
_BLOCK_SIZE = 2**15
_KEY_COLUMN_COUNT = 3
_MAX_SCREENED_COLUMN_COUNT = 50
_TARGET_ANCHOR_COUNT = 2**14
_MAX_SEED_COUNT = 32
_MAX_DECIMALS = 10


@dataclass(frozen=True)
class RowReader:
    """Numeric columns, the actions first, which are read a few rows at a time."""

    row_count: int
    column_count: int
    action_count: int
    read_column: Callable[[int, slice], Array]
    """Returns the values of the column with this index in these rows. NaN is a missing value."""


class Repeat(NamedTuple):
    """The rows from `start` to before `stop` equal those `offset` rows earlier."""

    start: int
    stop: int
    offset: int

    @property
    def length(self) -> int:
        """The number of repeated rows."""
        return self.stop - self.start


class RepeatFinder:
    """Seed-and-extend search, in one pass over a few key columns.

    Runs of coarsely quantised rows are hashed, and a content-defined sample of the hashes is sorted. Equal
    hashes are seeds, which are extended in both directions by comparing every column.

    Attributes:
        is_multiplicity_even: Whether every combination of quantised key values occurs an even number of
            times, up to hash collisions. This holds if every row has exactly one duplicate.
    """

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._bin_widths = self._select_key_columns()
        self._anchors, self._anchor_rows, self.is_multiplicity_even = self._hash_key_columns()

    def find_repeats(self) -> list[Repeat]:
        """Return the longest repeats, longest first. Each refers to the nearest earlier occurrence."""
        repeats: list[Repeat] = []
        for row, offset in self._iter_seeds():
            is_known = any(known.offset == offset and known.start <= row < known.stop for known in repeats)
            if not is_known and (repeat := self._extend_seed(row, offset)):
                repeats.append(repeat)
        return sorted(repeats, key=lambda repeat: -repeat.length)

    def _select_key_columns(self) -> dict[int, float]:
        """Return the bin width of the first action and of the inputs that change most often."""
        reader = self._reader
        bin_widths, reversal_rates = {}, {}
        for index in range(min(reader.column_count, _MAX_SCREENED_COLUMN_COUNT)):
            values = _drop_missing(reader.read_column(index, slice(0, _SAMPLE_SIZE)))
            steps = np.diff(values)
            with np.errstate(all="ignore"):
                std = float(values.std()) if len(values) else 0.0
            is_small_integer = not (values % 1).any() and std < 100
            bin_widths[index] = 1.0 if is_small_integer or not 0 < std < np.inf else std / 2
            # Counters and identifiers, which may be renumbered in a copy, rarely step in both directions.
            reversal_rates[index] = min((steps > 0).sum(), (steps < 0).sum()) / max(len(steps), 1)
        input_indices = [index for index in bin_widths if index and reversal_rates[index] > 0.1]
        input_indices.sort(key=lambda index: -reversal_rates[index])
        return {index: bin_widths[index] for index in [0, *input_indices][:_KEY_COLUMN_COUNT]}

    def _hash_key_columns(self) -> tuple[Hashes, IndexArray, bool]:
        """Return the sampled run hashes, their first rows, and whether each key's count is even."""
        row_count = self._reader.row_count
        threshold = np.uint64(min(2**64 * _TARGET_ANCHOR_COUNT // row_count, 2**64 - 1))
        anchors, anchor_rows, parity = [], [], np.uint64(0)
        for start in range(0, row_count, _BLOCK_SIZE):
            rows = slice(start, min(start + _BLOCK_SIZE + MIN_REPEAT_LENGTH - 1, row_count))
            hashes = np.ones(rows.stop - start, np.uint64)
            for index, bin_width in self._bin_widths.items():
                # The shift keeps round numbers off the bin edges. The bits of a float also encode NaN.
                with np.errstate(all="ignore"):
                    bins = np.floor(self._reader.read_column(index, rows) / np.float64(bin_width) + 0.37)
                bits = bins.view(np.uint64)
                hashes = mix_bits(hashes + (bits >> np.uint64(32)))
            parity ^= np.bitwise_xor.reduce(hashes[:_BLOCK_SIZE])
            if len(hashes) >= MIN_REPEAT_LENGTH:
                runs = hash_runs(hashes, MIN_REPEAT_LENGTH)
                selected = np.flatnonzero(runs <= threshold)
                # A constant run would otherwise be selected in every row.
                selected = selected[find_run_starts(runs[selected])][: 4 * _TARGET_ANCHOR_COUNT]
                anchors.append(runs[selected])
                anchor_rows.append(selected + start)
        return np.concatenate(anchors), np.concatenate(anchor_rows), not parity

    def _iter_seeds(self) -> Iterator[tuple[int, int]]:
        """Yield the row and offset of the longest chains of consecutive anchors that agree on the offset."""
        order = np.argsort(self._anchors, kind="stable")
        is_match = np.diff(self._anchors[order]) == 0
        offsets = np.zeros(len(order), np.intp)
        offsets[order[1:][is_match]] = np.diff(self._anchor_rows[order])[is_match]
        rows, offsets = self._anchor_rows[offsets > 0], offsets[offsets > 0]
        starts = find_run_starts(offsets)
        counts = np.diff(starts, append=len(rows))
        for chain in np.argsort(-counts, kind="stable")[:_MAX_SEED_COUNT]:
            middle = starts[chain] + counts[chain] // 2
            yield int(rows[middle]), int(offsets[middle])

    def _extend_seed(self, row: int, offset: int) -> Repeat | None:
        """Return the maximal repeat that contains the seed, or None if the seed's rows differ."""
        reader = self._reader
        seed = slice(row, row + MIN_REPEAT_LENGTH)
        compared_columns = []
        for index in range(reader.column_count):
            values, source_values = self._read_pair(index, seed, offset)
            is_equal = _match_up_to_rounding(values, source_values)
            if is_equal.all():
                compared_columns.append(index)
            elif index < reader.action_count or not _is_renumbered(values, source_values):
                return None

        def match_rows(rows: slice) -> BoolArray:
            return np.logical_and.reduce(
                [_match_up_to_rounding(*self._read_pair(index, rows, offset)) for index in compared_columns]
            )

        start, stop, window_size = seed.start, seed.stop, 64
        while stop < reader.row_count:
            is_equal = match_rows(slice(stop, min(stop + window_size, reader.row_count)))
            stop, window_size = stop + _count_leading_true(is_equal), min(4 * window_size, _BLOCK_SIZE)
            if not is_equal.all():
                break
        window_size = 64
        while start > offset:
            is_equal = match_rows(slice(max(start - window_size, offset), start))
            start, window_size = (
                start - _count_leading_true(is_equal[::-1]),
                min(4 * window_size, _BLOCK_SIZE),
            )
            if not is_equal.all():
                break
        return Repeat(start, stop, offset)

    def _read_pair(self, index: int, rows: slice, offset: int) -> tuple[FloatArray, FloatArray]:
        source_rows = slice(rows.start - offset, rows.stop - offset)
        read_column = self._reader.read_column
        return read_column(index, rows).astype(np.float64), read_column(index, source_rows).astype(np.float64)


def _drop_missing(values: Array) -> FloatArray:
    return values[~np.isnan(values)].astype(np.float64)


def _count_leading_true(mask: BoolArray) -> int:
    return len(mask) if mask.all() else int(mask.argmin())


def _is_renumbered(values: FloatArray, source_values: FloatArray) -> bool:
    """Return whether the arrays differ in every row, and are both counters or both piecewise constant."""
    steps = [np.diff(values), np.diff(source_values)]
    is_sorted = all((step < 0).sum() <= 1 or np.count_nonzero(step) <= 2 for step in steps)
    return bool(is_sorted and (values != source_values).all())


def _match_up_to_rounding(first: FloatArray, second: FloatArray) -> BoolArray:
    """Return whether each pair agrees to six significant digits, or one value is the other rounded."""
    is_equal: BoolArray = (first == second) | (np.isnan(first) & np.isnan(second))
    if is_equal.all():
        return is_equal
    with np.errstate(all="ignore"):
        difference = np.abs(first - second)
        is_integer = (first % 1 == 0) & (second % 1 == 0)
        is_equal |= (difference <= 1e-5 * np.abs(first)) & ~is_integer
        float32_error = 4e-7 * np.maximum(np.abs(first), np.abs(second))
        for decimals in range(_MAX_DECIMALS):
            rows = np.flatnonzero(~is_equal & (difference <= 0.5 * 10.0**-decimals + float32_error))
            if not len(rows):
                break
            for values in (first[rows], second[rows]):
                is_equal[rows] |= np.abs(values - values.round(decimals)) <= float32_error[rows]
    return is_equal
