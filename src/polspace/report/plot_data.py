"""The data of a report's figures that is not in the result's document. `diagnostics` computes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from polspace.data.dataset import FloatArray

MAX_CURVE_COUNT = 6
"""The maximum number of action labels in one panel."""
MAX_LEVEL_COUNT = 20
"""The maximum number of levels of a categorical feature in one panel."""
MIN_DRIFT_ROW_COUNT = 200


@dataclass(frozen=True)
class ResponseCurve:
    """The partial dependence of one action label's probability, or of one continuous action, on an input.

    Attributes:
        name: The action label, or the name of the continuous action.
        x: The grid of input values, of shape (grid_size,).
        y: The mean prediction at each value of `x`.
        individual_curves: The individual conditional expectations of a few decisions, of shape
            (curve_count, grid_size). It has no rows for a linear model.
        bin_x: The mean input in each bin of decisions, of shape (bin_count,).
        bin_y: The partial dependence at `bin_x`, plus the bin's mean residual.
        bin_standard_errors: The standard errors of those mean residuals.
    """

    name: str
    x: FloatArray
    y: FloatArray
    individual_curves: FloatArray
    bin_x: FloatArray
    bin_y: FloatArray
    bin_standard_errors: FloatArray


@dataclass(frozen=True)
class Response:
    """One panel of partial dependence.

    Attributes:
        feature_name: The feature that varies.
        x_label: The label of the horizontal axis.
        discrete_action_name: The action whose labels the curves belong to. None for a continuous action.
        curves: One curve for each plotted label, or the single curve of a continuous action.
        levels: For a categorical feature, its levels at x = 0, 1, …
        round_number: In a study, the round that the data is from, counted from 1.
    """

    feature_name: str
    x_label: str
    discrete_action_name: str | None
    curves: list[ResponseCurve]
    levels: tuple[str, ...] = ()
    round_number: int | None = None

    @property
    def y_label(self) -> str:
        """The label of the vertical axis when all the curves are plotted."""
        if len(self.curves) == 1:
            return self.format_curve_label(self.curves[0])
        return f"P({self.discrete_action_name})"

    def format_curve_label(self, curve: ResponseCurve) -> str:
        """Return the name of the quantity that `curve` shows, as in "P(choice = left)"."""
        if self.discrete_action_name is None:
            return curve.name
        return f"P({self.discrete_action_name} = {curve.name})"


@dataclass(frozen=True)
class GoodnessOfFit:
    """The in-sample fit for one discrete or scalar continuous action.

    Attributes:
        action_name: The action.
        r_squared: R² for a continuous action, and McFadden's R² for a discrete one.
        predicted: A sample of the predicted means, or the mean predicted probability in each calibration bin.
        observed: The corresponding actions, or the observed frequency in each bin.
        accuracy: How often the most probable label was taken. None for a continuous action.
        baseline_accuracy: The same for a model without inputs.
    """

    action_name: str
    r_squared: float
    predicted: FloatArray
    observed: FloatArray
    accuracy: float | None = None
    baseline_accuracy: float | None = None


@dataclass(frozen=True)
class Drift:
    """Each feature's weight in consecutive blocks of the log.

    Attributes:
        feature_names: The features.
        x_label: The unit of `x`.
        x: The midpoint of each block, of shape (block_count,).
        multipliers: The weights relative to the overall weight, of shape (feature_count, block_count).
            NaN where the estimate is too imprecise.
        standard_errors: Those of `multipliers`.
        drifts: For each feature, whether drift was detected.
    """

    feature_names: list[str]
    x_label: str
    x: FloatArray
    multipliers: FloatArray
    standard_errors: FloatArray
    drifts: list[bool]


@dataclass(frozen=True)
class Collinearity:
    """The first canonical correlation of each pair of features, of shape (feature_count, feature_count)."""

    feature_names: list[str]
    correlations: FloatArray


@dataclass(frozen=True)
class PlotData:
    """All the plot data of one result.

    Attributes:
        row_count: The number of decisions in the sample that it is computed from.
        responses: The panels of partial dependence.
        fits: The goodness of fit for each action.
        drift: None if drift cannot be estimated.
        collinearity: None if fewer than two features vary.
        round_number: In a study, the round that `fits`, `drift` and `collinearity` are from.
        draw_config: In a study, a function that draws a configuration on Matplotlib axes.
    """

    row_count: int
    responses: list[Response]
    fits: list[GoodnessOfFit]
    drift: Drift | None
    collinearity: Collinearity | None
    round_number: int | None = None
    draw_config: Callable[[Any, Sequence[float]], None] | None = None
