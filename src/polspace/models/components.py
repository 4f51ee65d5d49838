"""The interface between inference and one action component of a linear model, for any distribution."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.errors import NoEvidenceError
from polspace.models.rank import Hypotheses, RankDecomposition

CONSTANT = "(constant)"
"""The name of the intercept in results."""


@dataclass(frozen=True)
class RestrictedFits:
    """The fits of one action component without each of several sets of features."""

    hypotheses: Hypotheses
    theta: FloatArray
    """Shape (set_count, parameter_count, output_count)."""
    lr_statistic: FloatArray
    """The likelihood-ratio statistic, of shape (set_count,)."""
    studentised: FloatArray
    """The counterpart of `lr_statistic` that, divided by its dof, has an F distribution in small samples."""
    converged: BoolArray


@dataclass(frozen=True)
class IrlsTerms:
    """A fit as a weighted least-squares problem (IRLS), for score tests of omitted terms.

    Attributes:
        action: Shape (output_count, row_count), with indicators for a discrete action.
        residual: The action minus its fitted mean, in the same shape.
        weight: The IRLS weights, of shape (row_count,).
        score: The residual, whitened so that its variance in each row equals `weight`.
    """

    action: FloatArray
    residual: FloatArray
    weight: FloatArray
    score: FloatArray


@dataclass(frozen=True)
class WeightTable:
    """Parameters in the user's units, as parallel sequences. Aliased parameters are omitted.

    The fields correspond to those of `Weight`. `feature_indices` is −1 for the constant.
    """

    feature_indices: IndexArray
    column: Sequence[str]
    action: Sequence[str | None]
    value: FloatArray
    error: FloatArray


@dataclass(frozen=True)
class Weight:
    """One coefficient of a linear policy in the user's units, with its standard error."""

    feature: str
    column: str
    action: str | None
    """None for the weight of a per-action input, which all labels share."""
    weight: float
    error: float


class Estimate(Protocol):
    """The members of a fit that the jackknife covariance needs."""

    covariance: FloatArray
    """The inverse information matrix, of shape (parameter_count, parameter_count)."""
    output_count: int
    """The number of independent columns of the parameters: the degrees of freedom per constraint."""
    residual_dof: float
    """The residual degrees of freedom. Infinite if no noise variance is estimated."""

    def compute_block_moments(self, edges: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the whitened score and the information of each block of rows between consecutive `edges`.

        Returns:
            Arrays of the shapes (block_count, parameter_count, output_count) and (block_count,
            parameter_count, parameter_count).
        """


class FittedComponent(Estimate, Protocol):
    """One action component, fitted with all features. `theta` has the covariance `covariance ⊗ noise`."""

    family: str
    rank_decomposition: RankDecomposition
    theta: FloatArray
    """The independent parameters on the standardised design, of shape (parameter_count, output_count)."""
    noise: FloatArray
    """The residual covariance, of shape (output_count, output_count). It is 1 for a discrete action."""
    log_likelihood: float
    converged: bool
    is_separated: bool
    """Whether the inputs predict at least some rows exactly: separation, or a residual variance of 0."""

    def fit_restricted(self, dropped: Sequence[Collection[int]]) -> RestrictedFits:
        """Refit the component without each set of feature indices in `dropped`."""

    def compute_predictors(self, theta: FloatArray) -> FloatArray:
        """Return the mean action or the log-odds, of shape (fit_count, predictor_count, row_count).

        Args:
            theta: Shape (fit_count, parameter_count, output_count).
        """

    def compute_irls_terms(self, theta: FloatArray) -> IrlsTerms:
        """Return the IRLS residuals and weights at `theta`, of shape (parameter_count, output_count)."""

    def compute_effect_metric(self) -> FloatArray:
        """Return M such that θ′Mθ, over one feature's parameters, is the feature's squared effect."""

    def compute_weights(self, columns: Sequence[str]) -> WeightTable:
        """Return the weights in the user's units. `columns` names the inputs, then per-action inputs."""


@runtime_checkable
class ShrinkableComponent(Protocol):
    """A component that can also be fitted under a Gaussian prior, as cloning requires."""

    def build_prior(self, prior_std: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Build the prior over all parameters, including aliased ones.

        Args:
            prior_std: The standard deviation of the weight of each design column, of shape (1 +
                column_count,).

        Returns:
            A square root R of the prior covariance RR′, and the feature index of each column of R.
        """

    def find_posterior_mode(
        self, root: FloatArray, variance: float, start: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Find the posterior mode under the prior θ = √variance·root·z, z ~ N(0, I).

        Args:
            root: Columns of the result of `build_prior`.
            variance: The factor on the prior covariance.
            start: An initial θ, or None for 0.

        Returns:
            The mode of θ; the mode of z, with one column per output; and the information about z at the mode.
        """

    def convert_to_user_units(self, theta: FloatArray) -> FloatArray:
        """Convert `theta` to a `Predictor`'s constant and slopes: (output_count, 1 + input_count)."""


def create_too_few_rows_error(row_count: int, column_count: int) -> NoEvidenceError:
    """Return the error for a model with `column_count` inputs, which `row_count` rows cannot determine."""
    return NoEvidenceError(
        f"{row_count:,} decisions are too few for {column_count:,} input columns: a policy that large "
        "can fit any decisions at all. Name fewer candidates with `features`, or log more decisions."
    )
