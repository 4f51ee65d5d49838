"""Hashes of rows and of runs of consecutive rows. Studies store them, so their values must never change."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

type Hashes = NDArray[np.uint64]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(columns: Mapping[str, NDArray[Any]]) -> Hashes:
    """Hash each row of numeric `columns`, at float32 precision and independently of the column order.

    A value of 0 contributes nothing, so an all-zero indicator equals an absent level.

    Returns:
        Shape (row_count,), or (1,) if `columns` is empty.
    """
    total = np.zeros(1, np.uint64)
    for name, values in columns.items():
        with np.errstate(over="ignore"):
            bits = (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
        total = total + mix_bits(mix_bits(bits) * np.uint64(2 * crc32(name.encode()) + 1))
    return total


def hash_runs(row_hashes: Hashes, length: int) -> Hashes:
    """Compute the polynomial hash, modulo 2**64, of each run of `length` consecutive rows.

    Returns:
        Shape (len(row_hashes) - length + 1,), indexed by the first row of the run.
    """
    forward = np.cumprod(np.full(len(row_hashes), _MULTIPLIER))
    backward = np.cumprod(np.full(len(row_hashes), np.uint64(pow(int(_MULTIPLIER), -1, 2**64))))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(row_hashes * forward)])
    return (sums[length:] - sums[:-length]) * backward[: len(row_hashes) - length + 1]


def mix_bits(bits: Hashes) -> Hashes:
    """Apply a multiply-xorshift bijection to each value."""
    bits = bits * _MULTIPLIER
    return bits ^ (bits >> np.uint64(29))
