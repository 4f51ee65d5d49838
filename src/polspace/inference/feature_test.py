"""The `FeatureTest` protocol: from decisions to one unadjusted p-value per feature.

Multiplicity corrections, verdicts, the combinatorial rule, rounds and subjects are built on its results.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import Dataset, Feature, FloatArray
from polspace.inference.codes import Note, Reason
from polspace.inference.minimal_sets import FeatureSet
from polspace.models.fitted import FittedPolicy
from polspace.models.linear import LinearModel


class FeatureTest(Protocol):
    """A test of the null hypothesis that the action does not depend on a feature, given the others.

    Two attributes are optional. `name` sets the result's `test` field; by default it is the class name.
    If `accepts_chunked_data` is true, `run` receives a long log as a `ChunkedDataset` instead of its sample.
    With `workers`, the object must be picklable.
    """

    def run(
        self, data: Dataset, features: Sequence[Feature], *, rng: np.random.Generator
    ) -> FeatureTestResults:
        """Test each of `features`.

        Args:
            data: One agent's decisions. Its other features are covariates, and are not tested.
            features: The features to test.
            rng: The source of all random numbers, seeded by the user's `seed`.

        Raises:
            InputError: The data cannot be tested. With `by`, that subject is skipped.
        """


class ChunkedFeatureTest(Protocol):
    """A `FeatureTest` that also accepts a long log. The pipeline runs every test in this form."""

    def run(
        self, data: AnyDataset, features: Sequence[Feature], *, rng: np.random.Generator
    ) -> FeatureTestResults:
        """See `FeatureTest`."""


class Effect(NamedTuple):
    """The unsigned effect of a feature, with the limits of its confidence interval."""

    estimate: float
    lower: float
    upper: float


class SubsetTest(Protocol):
    """Tests whether a subset of the features explains the decisions, for the combinatorial rule.

    A subset is accepted if the statistic of the features that it omits is at most their critical value.
    Neither may decrease as more features are omitted.

    Attributes:
        candidates: The features that the search may omit, and the `required` ones.
        required: The features that every subset contains.
        max_evaluations: A limit on calls to `compute_statistic`, in addition to the user's.
        proves_use: Whether a feature that is in every accepted subset thereby counts as used.
    """

    candidates: FeatureSet
    required: FeatureSet
    max_evaluations: float
    proves_use: bool

    def compute_statistic(self, dropped: FeatureSet) -> float | None:
        """Return the test statistic for omitting `dropped`, or None if a fit did not converge."""

    def compute_critical_value(self, dropped: FeatureSet) -> float:
        """Return the largest statistic at which omitting `dropped` is accepted."""

    def estimate_losses(self, dropped: Sequence[FeatureSet]) -> FloatArray:
        """Approximate each set's statistic without a fit, as (len(dropped),). This only orders the search."""

    def count_fits(self, evaluation_count: int) -> int:
        """Return the number of models fitted so far, given the successful calls to `compute_statistic`."""


@dataclass(frozen=True)
class FeatureTestResults:
    """The output of a `FeatureTest`. Only `p_values` is required. Mappings are keyed by feature name.

    Attributes:
        p_values: Unadjusted. A feature that is absent, or has NaN, is not testable.
        statistics: The likelihood ratios, or the test's own statistics.
        dofs: Their degrees of freedom.
        compute_effects: From α to the effects, with intervals of level 1 − α.
        reasons: Why a feature is not testable, or what qualifies its p-value.
        details: Further JSON-serialisable values, which the result passes on.
        masked_by: The other features that can substitute for a feature.
        design_effects: The ratio of an estimate's robust variance to the variance under the model.
        proxies: The features that predict the action less well than their nuisance terms do.
        fitted_policy: The policy that the test estimated.
        log_likelihood: Of that policy.
        fit_count: The number of models fitted.
        notes: Conditions that affect all the results.
        linear_model: The linear model with every feature, for checks of collinearity and separation. It holds
            the data, so the result does not keep it.
        build_subset_test: From the significant features and the level of each test to the test of the
            combinatorial rule. None if that rule is not supported.
    """

    p_values: Mapping[str, float]
    statistics: Mapping[str, float] = field(default_factory=dict)
    dofs: Mapping[str, int] = field(default_factory=dict)
    compute_effects: Callable[[float], Mapping[str, Effect]] | None = None
    reasons: Mapping[str, Reason] = field(default_factory=dict)
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    masked_by: Mapping[str, Collection[str]] = field(default_factory=dict)
    design_effects: Mapping[str, float] = field(default_factory=dict)
    proxies: Collection[str] = ()
    fitted_policy: FittedPolicy | None = None
    log_likelihood: float | None = None
    fit_count: int = 0
    notes: Sequence[Note] = ()
    linear_model: LinearModel | None = None
    build_subset_test: Callable[[FeatureSet, float], SubsetTest] | None = None


def get_test_name(test: object) -> str:
    """Return the value of the result's `test` field for a test's name or a test object."""
    return test if isinstance(test, str) else str(getattr(test, "name", type(test).__name__))
