"""Machine-readable reasons and notes. `report.reasons` and `report.notes` turn them into text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any


class ReasonCode(StrEnum):
    """Why a feature is not testable, or what qualifies its verdict. The values appear in JSON."""

    NO_DATA = auto()
    """A study has no rounds yet."""
    INVALID_COLUMN = auto()
    """The column cannot be encoded as an input."""
    CONSTANT = auto()
    CONSTANT_ACROSS_ACTIONS = auto()
    ALIASED = auto()
    """The feature is an exact linear function of `Reason.features`."""
    NEARLY_ALIASED = auto()
    """The feature is a function of `Reason.features`, to within the error of the fit."""
    NOT_CONVERGED = auto()
    SHORT_EPISODES = auto()
    """The feature is a lag of the action, which short episodes confound with a bias of each episode."""
    NOT_REPLICATED = auto()
    """The feature changes in too few clusters or blocks for a robust variance."""
    NONLINEAR_PROXY = auto()
    """The feature is not significant after adjustment for nonlinear terms in `Reason.features`."""
    HISTORY_PROXY = auto()
    """The feature is not significant after adjustment for earlier actions and inputs."""
    NONLINEAR_AND_HISTORY_PROXY = auto()
    UNCONFIRMED_IN_SAMPLE = auto()
    """The feature is significant in a long log, but too weak to adjust for nuisance terms in a sample."""
    DERIVED = auto()
    """The feature is an exact nonlinear function of `Reason.features`."""
    OTHER = auto()
    """A reason that only its text describes."""


@dataclass(frozen=True)
class Reason:
    """A reason code with its arguments.

    Attributes:
        code: The kind of reason.
        features: The names of the other features that it refers to.
        text: The explanation, for `INVALID_COLUMN` and `OTHER`, as in "it is an identifier".
    """

    code: ReasonCode
    features: tuple[str, ...] = ()
    text: str = ""


class NoteCode(StrEnum):
    """A condition that affects the interpretation of a whole result. A docstring lists its arguments."""

    SEPARATION = auto()
    ZERO_NOISE = auto()
    CLIPPED_ACTION = auto()
    """column, fraction."""
    OUTLIER = auto()
    """column, value."""
    POSSIBLE_MISSING_CODE = auto()
    """column, value."""
    USED_FEATURES_COLLINEAR = auto()
    """features, predictors."""
    UNDETECTED_FEATURES_COLLINEAR = auto()
    FEW_CLUSTERS = auto()
    """cluster_count."""
    SEARCH_INCOMPLETE = auto()
    NETWORK_SELECTED = auto()
    """features."""
    LINEAR_MODEL_SELECTED = auto()
    """features: those with a significant nonlinear term, if any."""
    NETWORK_SIZE = auto()
    """hidden."""
    NONLINEARITY_DETECTED = auto()
    NETWORK_ON_SAMPLE = auto()
    """sample_row_count, row_count."""
    NUISANCE_TERMS_ON_SAMPLE = auto()
    """sample_row_count, row_count."""
    TEST_ON_SAMPLE = auto()
    """sample_row_count, row_count."""
    ROUNDS_WITHOUT_EVIDENCE = auto()
    """round_count."""


@dataclass(frozen=True)
class Note:
    """A note code with the arguments that `NoteCode` lists for it."""

    code: NoteCode
    arguments: Mapping[str, Any] = field(default_factory=dict)
