"""The `Family` protocol: the distribution of the action given a real-valued predictor."""

from typing import NamedTuple, Protocol

import numpy as np

from polspace.data.dataset import FloatArray
from polspace.errors import InputError


class Family(Protocol):
    """A likelihood p(action | predictor), as in a vector generalised linear model (Yee, 2015).

    `action` has the shape (row_count, action_count) and `predictor` (row_count, predictor_count). By default
    the counts are equal. A family that needs another layout also defines
    `build_predictor_layout(action) -> PredictorLayout`.

    The log-likelihood must be concave in the predictor. A long log is evaluated in chunks, so the result for
    one row must not depend on the other rows. With `workers`, the object must be picklable.
    """

    @property
    def name(self) -> str:
        """The value of the result's `policy` field."""

    def compute_mean(self, predictor: FloatArray) -> FloatArray:
        """Return E[action | predictor], of shape (row_count, action_count)."""

    def compute_log_likelihood(self, predictor: FloatArray, action: FloatArray) -> FloatArray:
        """Return the log-likelihood of each row, of shape (row_count,). It is not finite if impossible."""

    def compute_derivatives(self, predictor: FloatArray, action: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Differentiate each row's log-likelihood with respect to its predictor.

        Returns:
            The gradient, of shape (row_count, predictor_count), and the information: the negative Hessian or
            its expectation. The information has the shape (row_count, predictor_count, predictor_count), or
            (row_count, predictor_count) if it is diagonal.
        """


class PredictorLayout(NamedTuple):
    """The structure of a linear predictor: predictor = intercept + (inputs @ slopes) @ loadings.

    For example, a proportional-odds model has one intercept per threshold and `loadings` of one row of ones.

    Attributes:
        initial_intercept: Shape (predictor_count,). The log-likelihood must be finite at this value.
        loadings: Shape (slope_count, predictor_count), with linearly independent rows.
    """

    initial_intercept: FloatArray
    loadings: FloatArray


def get_predictor_layout(family: Family, action: FloatArray) -> PredictorLayout:
    """Return the layout that `family` defines for `action`, or one free predictor per action column."""
    if build_layout := getattr(family, "build_predictor_layout", None):
        return PredictorLayout(*(np.asarray(array, float) for array in build_layout(action)))
    return PredictorLayout(np.zeros(action.shape[1]), np.eye(action.shape[1]))


def compute_dense_derivatives(
    family: Family, predictor: FloatArray, action: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Call `family.compute_derivatives`, and expand a diagonal information to one matrix per row.

    Raises:
        InputError: The family returned arrays of other shapes than `Family` specifies.
    """
    gradient, information = family.compute_derivatives(predictor, action)
    matrix_shape = (*predictor.shape, predictor.shape[1])
    if np.shape(gradient) != predictor.shape or np.shape(information) not in (predictor.shape, matrix_shape):
        raise InputError(
            f"`policy`: compute_derivatives must return a gradient of shape {predictor.shape} and an "
            f"information of that shape or {matrix_shape}, not {np.shape(gradient)} and "
            f"{np.shape(information)}."
        )
    if information.ndim == 2:
        information = information[..., None] * np.eye(predictor.shape[1])
    return gradient, information


def validate_family(family: object) -> None:
    """Raise `InputError` unless `family` is an instance with every member of `Family`."""
    if isinstance(family, type):
        raise InputError(f"`policy` needs an instance, such as {family.__name__}(), not the class.")
    members = ("name", "compute_mean", "compute_log_likelihood", "compute_derivatives")
    if missing_members := [member for member in members if not hasattr(family, member)]:
        raise InputError(
            f"`policy` must be a name or a family object, but {family!r} lacks {', '.join(missing_members)}."
        )
