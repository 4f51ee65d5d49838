"""Seeds for named simulations."""

import zlib


def derive_seed(name, seed):
    """Prefix the sequence `seed` with a hash of `name`, so that each scenario has its own random stream."""
    return [zlib.crc32(name.encode()), *seed]
