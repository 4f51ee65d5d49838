"""Maximisation of a softmax likelihood: Newton's method for one fit, and batched L-BFGS for nearby fits.

Reference: Nocedal and Wright (2006), Numerical Optimization, chapters 3 and 7.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.data.sampling import sample_rows
from polspace.models.rank import Hypotheses
from polspace.models.split_likelihood import SplitLikelihood

MAX_NEWTON_STEPS = 200
MAX_LBFGS_STEPS = 25
ERROR_SAFETY_FACTOR = 10.0
MAX_NEWTON_PARAMETER_COUNT = 100
"""With more parameters, or with per-action inputs, one Hessian costs as much as a whole L-BFGS run."""
WELL_CONDITIONED_EIGENVALUE = 3e-3
"""A Hessian with larger eigenvalues is far from both separation and float32 rounding error."""
SEPARATION_LOG_LIKELIHOOD = -np.log(2)
"""Above this log-likelihood every chosen label has a probability over 1/2, so the supremum is 0."""


@dataclass(frozen=True)
class SolverResult:
    """The result of a maximisation."""

    point: FloatArray
    """The coordinates along the search directions, of shape (direction_count,)."""
    log_likelihood: float
    information: FloatArray
    """Shape (parameter_count, parameter_count): over the likelihood's parameters, not the directions."""
    converged: bool


def maximize_by_newton(
    likelihood: SplitLikelihood,
    directions: FloatArray,
    start: FloatArray,
    ridge: float = 0.0,
    tolerance: float = 1e-7,
) -> SolverResult:
    """Maximise ℓ(directions @ point) − ridge·|point|²/2 by Newton's method with Levenberg–Marquardt damping.

    With the gradient g and the negative Hessian H, a step solves

        (H + damping·I) step = g.

    The damping is 0 unless a step decreases the objective. The iteration stops when the Newton decrement
    g′H⁻¹g/2, times min(|step|, 1), is below `tolerance`. Without a ridge the result is the supremum, even if
    no finite weights attain it.

    Args:
        likelihood: The log-likelihood ℓ.
        directions: Shape (parameter_count, direction_count). The columns must be orthonormal in the
            information of the uniform policy.
        start: The initial point, of shape (direction_count,).
        ridge: The precision of a Gaussian prior on the point.
        tolerance: In units of log-likelihood.
    """
    identity = np.eye(directions.shape[1])

    def evaluate_objective(point: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        objective, gradient, information = likelihood.compute_derivatives(directions @ point)
        return (
            objective - ridge * float(point @ point) / 2,
            gradient @ directions - ridge * point,
            information,
        )

    point = start
    objective, gradient, information = evaluate_objective(point)
    damping, newton_decrement = 0.0, np.inf
    for _ in range(MAX_NEWTON_STEPS):
        if objective > SEPARATION_LOG_LIKELIHOOD and not ridge:
            return SolverResult(point, 0.0, information, converged=True)
        hessian = directions.T @ information @ directions
        hessian += (ridge + 1e-15 * np.trace(hessian) + 1e-100) * identity
        step = _solve_with_jitter(hessian, gradient)
        newton_decrement = abs(float(gradient @ step)) / 2
        rounding_error = 1e-15 * (np.abs(directions @ point) @ np.abs(likelihood.sufficient_statistic))
        # A step changes no logit by much more than its norm, which bounds the error of the predicted gain.
        if newton_decrement * min(float(np.linalg.norm(step)), 1.0) < tolerance + rounding_error:
            return SolverResult(point + step, objective + newton_decrement, information, converged=True)
        while True:
            if damping:
                step = _solve_with_jitter(hessian + damping * identity, gradient)
            candidate = evaluate_objective(point + step)
            if candidate[0] >= objective - rounding_error:
                break
            if damping > 1e6:
                return SolverResult(point, objective, information, converged=newton_decrement < 1e-4)
            # This damping shortens the step severalfold, at any scale of the Hessian.
            damping = max(4 * damping, float(np.linalg.norm(gradient) / np.linalg.norm(step)))
        point, (objective, gradient, information) = point + step, candidate
        damping = damping / 10 if damping * (step @ step) > 1e-3 * abs(gradient @ step) else 0.0
    return SolverResult(point, objective, information, converged=newton_decrement < 1e-4)


def _solve_with_jitter(hessian: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve for the Newton step. Under separation, rounding can make `hessian` exactly singular."""
    try:
        return np.asarray(np.linalg.solve(hessian, gradient), float)
    except np.linalg.LinAlgError:
        return _solve_with_jitter(
            hessian + (1e-14 * np.abs(hessian).max() + 1e-100) * np.eye(len(gradient)), gradient
        )


def maximize_likelihood(
    likelihood: SplitLikelihood, float32_likelihood: SplitLikelihood, directions: FloatArray
) -> SolverResult:
    """Return the supremum of `likelihood` over the span of `directions`.

    A gradient costs far less than a Hessian, so a large problem runs L-BFGS, preconditioned by the Hessian of
    a sample of rows. Newton's method completes the fit.

    Args:
        likelihood: The log-likelihood in float64.
        float32_likelihood: The same function for the search. It is in float64 if the inputs are
            ill-conditioned.
        directions: As for `maximize_by_newton`.
    """
    direction_count, in_memory = directions.shape[1], float32_likelihood.in_memory
    start, covariance = np.zeros(direction_count), np.eye(direction_count)
    if float32_likelihood.row_count >= 8 * max(500, 15 * direction_count):
        sampled_rows = in_memory
        if not float32_likelihood.log:
            sample_row_count = min(in_memory.row_count // 8, 300 * direction_count)
            sampled_rows = in_memory.select_rows(sample_rows(in_memory.row_count, sample_row_count))
        sample = SplitLikelihood(sampled_rows)
        if float32_likelihood.is_float32:
            sample = sample.to_float32()
        sample_fit = maximize_by_newton(
            sample, directions, start, ridge=1e-3 / float32_likelihood.row_count, tolerance=direction_count
        )
        start = sample_fit.point
        row_ratio = float32_likelihood.row_count / sample.row_count
        hessian = directions.T @ sample_fit.information @ directions * row_ratio
        # The added diagonal limits the step along a direction in which the sample has no variation.
        covariance = np.linalg.inv(
            hessian + 1e-3 * np.trace(hessian) / direction_count * np.eye(direction_count)
        )
    elif direction_count <= MAX_NEWTON_PARAMETER_COUNT and not in_memory.values.size:
        return maximize_by_newton(likelihood, directions, start)
    tolerance = np.array([3e-4])
    (point,), error = _run_lbfgs(
        float32_likelihood,
        directions,
        start[None],
        covariance,
        lambda gradients, _: gradients,
        tolerance,
        tolerance,
    )
    if not error[0] < 1:
        return maximize_by_newton(likelihood, directions, start)

    _, gradient, information = float32_likelihood.compute_derivatives(directions @ point)
    hessian = directions.T @ information @ directions
    if has_eigenvalues_above(hessian, WELL_CONDITIONED_EIGENVALUE):
        step = np.linalg.solve(hessian, gradient @ directions)
        point = point + step
        if gradient @ directions @ step < 3e-3:
            return SolverResult(
                point,
                likelihood.compute_log_likelihoods((directions @ point)[None])[0],
                information,
                converged=True,
            )
    return maximize_by_newton(likelihood, directions, point)


def has_eigenvalues_above(matrix: FloatArray, threshold: float) -> bool:
    """Return whether every eigenvalue of the symmetric `matrix` is above `threshold`."""
    try:
        np.linalg.cholesky(matrix - threshold * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True


def maximize_restricted(
    likelihood: SplitLikelihood,
    embedding: FloatArray,
    hypotheses: Hypotheses,
    theta: FloatArray,
    covariance: FloatArray,
    tolerance: float,
) -> tuple[FloatArray, FloatArray]:
    """Maximise `likelihood` under each of `hypotheses`, in shared passes over the rows.

    Each fit starts at the maximum of the quadratic approximation around the full fit and is preconditioned by
    `covariance`, so a feature with a small effect converges in one pass.

    Args:
        likelihood: The log-likelihood.
        embedding: Maps the independent parameters to all parameters. Shape (parameter_count, rank).
        hypotheses: The linear constraints.
        theta: The full fit, of shape (rank, 1).
        covariance: The inverse information at `theta`, of shape (rank, rank).
        tolerance: The permitted error, relative to the predicted loss of log-likelihood.

    Returns:
        The parameters, of shape (hypothesis_count, rank), and the estimated distance of each log-likelihood
        from its maximum, of shape (hypothesis_count,).
    """

    def project_gradients(gradients: FloatArray, fit_indices: IndexArray) -> FloatArray:
        multipliers = (gradients @ hypotheses.shifts.T) * hypotheses.membership[fit_indices]
        return gradients - multipliers @ hypotheses.contrasts

    predicted_loss = hypotheses.membership @ (hypotheses.contrasts @ theta[:, 0]) ** 2 / 2 + 1e-4
    return _run_lbfgs(
        likelihood,
        embedding,
        hypotheses.project_parameters(theta)[..., 0],
        covariance,
        project_gradients,
        predicted_loss,
        tolerance * predicted_loss,
    )


def _run_lbfgs(
    likelihood: SplitLikelihood,
    directions: FloatArray,
    starts: FloatArray,
    covariance: FloatArray,
    project_gradients: Callable[[FloatArray, IndexArray], FloatArray],
    previous_gain: FloatArray,
    tolerance: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Run L-BFGS (the two-loop recursion) from each of `starts`, in shared passes over the rows.

    Args:
        likelihood: The log-likelihood.
        directions: Shape (parameter_count, direction_count).
        starts: Shape (fit_count, direction_count).
        covariance: The initial approximation of the inverse Hessian.
        project_gradients: Given gradients and their fit indices, removes the components that oppose each
            constraint. They would amplify rounding errors.
        previous_gain: The change in log-likelihood over the step that led to each start.
        tolerance: The permitted error in log-likelihood of each fit.

    Returns:
        The final points, and the estimated distance of each log-likelihood from its maximum.
    """
    point, error, active = starts.copy(), np.full(len(starts), np.inf), np.arange(len(starts))
    history: list[tuple[FloatArray, FloatArray, FloatArray]] = []
    step = previous_gradient = np.zeros_like(starts)
    for iteration in range(MAX_LBFGS_STEPS):
        gradient = project_gradients(
            likelihood.compute_gradients(point[active] @ directions.T) @ directions, active
        )
        initial_scale: FloatArray | float = 1.0
        if iteration:
            gradient_change = previous_gradient - gradient
            step_curvature = _compute_row_dots(step, gradient_change)
            history.append((step, gradient_change, _invert_positive(step_curvature)))
            initial_scale = step_curvature * _invert_positive(
                _compute_row_dots(gradient_change, gradient_change @ covariance)
            )
        direction, alphas = gradient, []
        for past_step, gradient_change, rho in reversed(history):
            alphas.append(_compute_row_dots(past_step, direction) * rho)
            direction = direction - alphas[-1] * gradient_change
        step = initial_scale * (direction @ covariance)
        for (past_step, gradient_change, rho), alpha in zip(history, reversed(alphas), strict=True):
            step += (alpha - _compute_row_dots(gradient_change, step) * rho) * past_step

        gain = np.maximum(np.vecdot(gradient, step), np.vecdot(gradient, gradient @ covariance)) / 2
        point[active] += step
        # The gains decrease about geometrically, so the last two predict the error after this step.
        convergence_rate = ERROR_SAFETY_FACTOR * gain / previous_gain
        if not iteration:
            # The first gain can be small by chance, at a start where the Hessian differs from that of the
            # full fit.
            convergence_rate += ERROR_SAFETY_FACTOR * previous_gain / likelihood.total_weight
        error[active] = gain * np.minimum(convergence_rate, 1.0)
        is_unconverged = (error[active] > tolerance[active]) & (np.abs(step).max(axis=1) < 1e9)
        if not is_unconverged.any():
            break
        active = active[is_unconverged]
        step = step[is_unconverged]
        previous_gradient = gradient[is_unconverged]
        previous_gain = gain[is_unconverged]
        if not is_unconverged.all():
            history = [
                (past_step[is_unconverged], gradient_change[is_unconverged], rho[is_unconverged])
                for past_step, gradient_change, rho in history
            ]
    return point, error


def _compute_row_dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.vecdot(left, right)[:, None]


def _invert_positive(values: FloatArray) -> FloatArray:
    """Return 1 / `values`, or 0 where a value is not positive."""
    return (values > 1e-100) / np.maximum(values, 1e-100)
