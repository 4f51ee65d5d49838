"""The definition of an experiment: independent runs, each of which yields measurements."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Measurement(NamedTuple):
    """One run's `value` at `x`, in one series of one figure. `value` is a bool if its mean is a rate."""

    figure: str
    series: str
    x: float | str
    value: float


@dataclass(frozen=True)
class Experiment:
    """An experiment that `reproduce` can run. Its functions take a random generator and the `quick` option.

    Attributes:
        default_run_count: The number of runs, unless `reproduce` is passed `runs` or `quick`.
        run_once: Performs one run.
        x_label: The label of the x axis.
        published_values: For each (figure, series), the value at each x, read from the paper's plots.
        draw_extra_figures: Draws, by title, the figures that do not plot measurements.
        log_scale_figures: The figures whose y axis is logarithmic.
    """

    default_run_count: int
    run_once: Callable[[np.random.Generator, bool], Iterable[Measurement]]
    x_label: str
    published_values: Mapping[tuple[str, str], Mapping[float | str, float]] = field(default_factory=dict)
    draw_extra_figures: Callable[[np.random.Generator, bool], dict[str, Figure]] | None = None
    log_scale_figures: tuple[str, ...] = ()


def draw_seed(rng: np.random.Generator) -> int:
    """Draw an integer for a function's `seed` parameter."""
    return int(rng.integers(2**31))
