"""Test oracles: the linear models, fitted independently by statsmodels."""

import numpy as np
import statsmodels.api as sm


def fit_oracle(features, action, intercept=True):
    """Fit ordinary least squares to a floating-point `action`, and a multinomial logit to any other."""
    design_matrix = np.column_stack([np.ones(len(action)), features]) if intercept else features
    if action.dtype.kind == "f":
        return sm.OLS(action, design_matrix).fit()
    return sm.MNLogit(action, design_matrix).fit(disp=0, tol=1e-11, maxiter=100)


def compute_oracle_lr_statistic(features, action, dropped_columns, intercept=True):
    """Return the likelihood-ratio statistic for dropping one column index, or a list of them."""
    restricted_fit = fit_oracle(np.delete(features, dropped_columns, axis=1), action, intercept)
    return 2 * (fit_oracle(features, action, intercept).llf - restricted_fit.llf)
