"""Functions that save test data in binary formats."""

import h5py
import numpy as np
import pyarrow as pa
import scipy.io

from tests.support.matlab73 import save_matlab73


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


ARRAY_WRITERS = {
    "log.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "log.h5": save_hdf5,
    "log.mat": scipy.io.savemat,
    "log73.mat": save_matlab73,
}


def write_arrow_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
