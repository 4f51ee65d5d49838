"""Where a feature's variation comes from, which decides the terms that may fairly explain it away."""

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray
from polspace.data.sampling import sample_rows
from polspace.inference.default_test.selection import Regression
from polspace.inference.default_test.terms import Term, columns
from polspace.inference.default_test.variables import Variables

SAMPLE = 1000
PROBES = 350
EXACT = 1e-6
NEARLY_EXACT = 0.01
FEW_COLUMNS = 12
FOLLOWS_A_LINE = 0.3
NEAR_IN_TIME = 20


def is_predicted(variables: Variables, own: BoolArray, terms: list[Term], level: float) -> bool:
    """Whether some term predicts the feature beyond the other inputs and its own past (Granger, 1969)."""
    if not terms:
        return False
    feature = variables.values[own]
    others = variables.values[~own & ~variables.per_action]
    base = np.vstack([others, variables.previous(feature, slice(0, feature.shape[1]))])
    # An episode's first decision has no past, and its larger errors would hide a link in the others.
    weight = variables.follows.astype(float) if terms[0].is_history else None
    regression = Regression.of(base, terms, feature, weight)
    return bool(regression.forward(terms, max(term.width for term in terms), known_noise=False, level=level))


def copied_history(variables: Variables, own: BoolArray, history: list[Term]) -> list[Term]:
    """The lag terms of which this feature is an exact linear copy in most decisions."""
    sources = [term for term in history if term.kind in ("lag", "action")]
    rows = np.flatnonzero(variables.follows)
    if not sources or len(rows) < 2 * (1 + sum(term.width for term in sources)):
        return []
    rows = rows[sample_rows(len(rows), SAMPLE)]
    lags = np.vstack([columns(sources, rows, len(rows)), np.ones(len(rows))])
    used = np.zeros(len(lags), dtype=bool)
    for series in variables.values[own][:, rows]:
        weight = np.ones(len(rows))
        # Least absolute deviations, by reweighting, ignore the decisions in which the copy fails.
        for attempt in range(20):
            weighted = lags * weight
            slopes = np.linalg.solve(
                weighted @ lags.T + 1e-9 * weight.sum() * np.eye(len(lags)), weighted @ series
            )
            error = np.abs(series - slopes @ lags)
            if attempt == 0 and np.mean(error**2) > 0.8:
                break
            weight = 1 / np.maximum(error, 1e-4) ** 1.5
        if np.mean(error < 0.01) > 0.6:
            used |= np.abs(slopes) > 0.05
    first = np.cumsum([0, *(term.width for term in sources)])
    return [
        term for term, start in zip(sources, first, strict=False) if used[start : start + term.width].any()
    ]


def is_function_of_others(variables: Variables, own: BoolArray, terms: list[Term]) -> bool:
    """Tells a basis function (x², a radial bump) from a noisy proxy, however faint the proxy's noise.

    A few terms reduce a proxy to noise that nothing else predicts. They leave nothing of a basis function, or
    a remainder that more terms or the nearest neighbours still predict.
    """
    others, feature = variables.values[~own], variables.values[own]
    decisions = feature.shape[1]
    rows = np.arange(decisions)[sample_rows(decisions, SAMPLE)]
    terms = [term for term in terms if term.kind == "nonlinear" and term.parents]
    regression = Regression.of(others, terms, feature, most=SAMPLE)

    def unexplained() -> float:
        return float(np.diag(regression.unexplained).mean() / max(regression.residual_dof, 1))

    few = regression.forward(terms, min(FEW_COLUMNS, len(rows) // 10), known_noise=False)
    after_few = unexplained()
    if after_few < EXACT or after_few > 0.5:
        return after_few < EXACT
    regression.forward([term for term in terms if term not in few], len(rows) // 5, known_noise=False)

    basis = np.vstack([np.ones(decisions), others, columns(few, slice(0, decisions), decisions)])
    remainder = feature - np.linalg.lstsq(basis[:, rows].T, feature[:, rows].T)[0].T @ basis
    parents = variables.values[sorted({parent for term in few for parent in term.parents})]
    own_noise = min(unexplained(), roughness(others, remainder), roughness(parents, remainder))
    return own_noise < min(NEARLY_EXACT, after_few / 2)


def fine_sources(variables: Variables, own: BoolArray, others: BoolArray) -> list[int]:
    """The variables that lead the feature's regression, if its errors follow that line in steps or ripples.

    Those can be too fine for a spline, but decisions that are next to each other on the line share them.
    """
    slopes = variables.slopes(own, others)[0]
    sample = variables.sample
    line = slopes @ sample
    if line.var() < FOLLOWS_A_LINE:
        return []
    order = line.argsort()
    errors = (sample[own][0] - line)[order]
    shared = errors[1:] * errors[:-1] * (np.abs(np.diff(order)) > NEAR_IN_TIME)
    if shared.sum() <= max(4 * np.linalg.norm(shared), 0.1 * errors @ errors):
        return []
    return np.flatnonzero(np.abs(slopes) > 0.3 * np.abs(slopes).max()).tolist()


def roughness(places: FloatArray, values: FloatArray) -> float:
    """The variance of `values` that decisions with nearly the same `places` fail to share.

    Neighbours in time are barred: they also share any slow noise.
    """
    times = np.arange(places.shape[1])[sample_rows(places.shape[1], SAMPLE)]
    probes = times[sample_rows(len(times), PROBES)]
    distance = (places[:, times] ** 2).sum(axis=0) - 2 * places[:, probes].T @ places[:, times]
    distance[np.abs(probes[:, None] - times) < min(NEAR_IN_TIME, 1 + len(times) // 10)] = np.inf
    return float(np.mean((values[:, probes] - values[:, times[distance.argmin(axis=1)]]) ** 2) / 2)
