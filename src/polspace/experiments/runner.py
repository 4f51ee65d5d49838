"""`polspace.reproduce`: run an experiment, or resume it, and write its figures and its table."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module, metadata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polspace.errors import InputError, validate_count
from polspace.experiments.experiment import Experiment, Measurement
from polspace.experiments.summary import summarize_measurements
from polspace.io import writer
from polspace.io.atomic import TEMPORARY_PREFIX, Destination, compute_checksum, write_atomically
from polspace.io.temporary import remove_stale_directories
from polspace.parallel.executor import JobExecutor
from polspace.report import applications, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODULE_BY_EXPERIMENT = {
    "grid": "grids",
    "continuous-grid": "grids",
    "minigolf": "minigolf",
    "car": "car",
    "cloning": "cloning",
    "bounds": "bounds",
}
QUICK_RUN_COUNT = 2
PACKAGE_DIRECTORY = Path(__file__).parents[1]
NUMERICAL_LIBRARIES = ("numpy", "scipy", "jax", "optax")


@dataclass(frozen=True, repr=False)
class Reproduction:
    """The result of `reproduce`.

    Attributes:
        experiment: The experiment's name.
        runs: The number of runs.
        rows: The rows of the CSV, with the keys `figure`, `series`, `x`, `runs`, `mean`, `low`, `high` and
            `published`.
        files: The paths of the CSV and the figures.
    """

    experiment: str
    runs: int
    rows: list[dict[str, Any]]
    files: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-compatible dict."""
        return dict(vars(self))

    def __repr__(self) -> str:
        return text.render_blocks(applications.describe_reproduction(self.to_dict()))


def reproduce(
    experiment: str,
    *,
    out: str | os.PathLike[str],
    overwrite: bool = False,
    runs: int | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = 1,
    scheduler: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Reproduction:
    """Run one of the published experiments.

    Args:
        experiment: grid, continuous-grid, minigolf, car, cloning or bounds.
        out: The directory for the figures and the CSV. Runs that the same code cached there are reused.
        overwrite: Replace the CSV and the figures even if polspace did not write them, or they were edited.
        runs: The number of runs, at least 2. By default, the published number.
        quick: Perform a smoke test: smaller runs, and by default only two.
        seed: The random seed. The result does not depend on the number of workers.
        workers: The number of processes, or None for one for each core. With more than one, a script needs
            `if __name__ == "__main__"`.
        scheduler: Instead of `workers`, the address of a Dask cluster.
        progress: Called with the number of completed runs and their total.

    Raises:
        InputError: An argument is invalid, a cached run is corrupt, or an output cannot be written.
    """
    report_progress = progress or (lambda completed, total: None)
    definition = _load_experiment(experiment)
    if runs is None:
        runs = QUICK_RUN_COUNT if quick else definition.default_run_count
    validate_count(runs, "runs", minimum=2, maximum=100_000)
    validate_count(seed, "seed", minimum=0)
    stem = f"{experiment}-quick" if quick else experiment
    output_directory = Path(out).expanduser()
    cache_directory = output_directory / "runs" / f"{stem}-{seed}-{_compute_code_checksum()}"
    outputs = _OutputFiles(output_directory, overwrite)
    for directory in (cache_directory, outputs.checksum_directory):
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"`out`: cannot create the directory {directory}: {error.strerror}.") from error
    for directory in cache_directory.parent.iterdir():
        remove_stale_directories(directory, TEMPORARY_PREFIX)

    @cache
    def draw_extra_figures() -> dict[str, Figure]:
        if definition.draw_extra_figures is None:
            return {}
        figure_by_title = definition.draw_extra_figures(np.random.default_rng(seed), quick)
        return {f"{stem}-{title}.png": figure for title, figure in figure_by_title.items()}

    csv_filename, plot_filename = f"{stem}.csv", f"{stem}.png"
    filenames = [csv_filename, plot_filename]
    # Only drawing the extra figures gives their names, so draw them now if an existing file may conflict.
    if not all(map(outputs.is_generated_file, output_directory.glob(f"{stem}-*.png"))):
        filenames += draw_extra_figures()
    for filename in filenames:
        outputs.create_destination(filename).validate_path()

    run_paths = [cache_directory / f"{run_index}.json" for run_index in range(runs)]
    pending_indices = [run_index for run_index, path in enumerate(run_paths) if not path.exists()]
    cached_count = runs - len(pending_indices)
    report_progress(cached_count, runs)
    with JobExecutor(workers, scheduler, long_jobs=True) as executor:
        serialized_runs = executor.map(partial(_execute_run, experiment, quick, seed), pending_indices)
        for position, serialized_run in enumerate(serialized_runs):
            with write_atomically(run_paths[pending_indices[position]]) as temporary_file:
                temporary_file.write_text(serialized_run)
            report_progress(cached_count + position + 1, runs)

    rows = summarize_measurements(chain.from_iterable(map(_read_measurements, run_paths)), definition)
    table = {key: np.array(["" if row[key] is None else str(row[key]) for row in rows]) for key in rows[0]}
    paths = [
        outputs.write_file(csv_filename, partial(writer.export_table, table, final_path=Path(csv_filename)))
    ]

    from polspace.report import figures

    plot = figures.plot_experiment(rows, definition.x_label, definition.log_scale_figures)
    for filename, figure in ({plot_filename: plot} | draw_extra_figures()).items():
        paths.append(outputs.write_file(filename, partial(figure.savefig, format="png", dpi=120)))
    return Reproduction(experiment, runs, rows, list(map(str, paths)))


@dataclass(frozen=True)
class _OutputFiles:
    """The CSV and the figures. An empty marker file, named by checksum, records each generated file."""

    directory: Path
    overwrite: bool

    @property
    def checksum_directory(self) -> Path:
        return self.directory / "runs" / "checksums"

    def is_generated_file(self, path: Path) -> bool:
        return path.is_file() and os.access(path, os.R_OK) and self._get_marker_path(path).exists()

    def create_destination(self, filename: str) -> Destination:
        description = "an output of reproduce, or was edited"
        return Destination(
            self.directory / filename, "out", description, self.is_generated_file, self.overwrite
        )

    def write_file(self, filename: str, save: Callable[[Path], object]) -> Path:
        with self.create_destination(filename).write_file() as temporary_file:
            save(temporary_file)
            self._get_marker_path(temporary_file).touch()
        return self.directory / filename

    def _get_marker_path(self, path: Path) -> Path:
        return self.checksum_directory / compute_checksum(path.read_bytes())


def _compute_code_checksum() -> str:
    """Hash the package's source and the versions of the libraries that compute a run."""
    parts = [metadata.version(library).encode() for library in NUMERICAL_LIBRARIES]
    parts += [path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))]
    return compute_checksum(b"\0".join(parts))[:16]


def _load_experiment(name: str) -> Experiment:
    """Import the experiment `name`. Its module defines it as a constant, such as `CONTINUOUS_GRID`."""
    if name not in MODULE_BY_EXPERIMENT:
        raise InputError(
            f"There is no experiment {name!r}. Choose one of: {', '.join(MODULE_BY_EXPERIMENT)}."
        )
    module = import_module(f"polspace.experiments.{MODULE_BY_EXPERIMENT[name]}")
    return getattr(module, name.upper().replace("-", "_"))


def _execute_run(name: str, quick: bool, seed: int, run_index: int) -> str:
    """Perform one run of the experiment `name`, and return its measurements as JSON."""
    rng = np.random.default_rng([seed, run_index])
    return json.dumps(list(_load_experiment(name).run_once(rng, quick)))


def _read_measurements(path: Path) -> list[Measurement]:
    try:
        records = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged. Delete it, and that run will be done again.") from error
    return [Measurement(*record) for record in records]
