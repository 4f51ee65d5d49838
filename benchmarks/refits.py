"""The likelihood-ratio statistics computed with peer libraries: a full fit, and a refit without each feature.

Each `prepare_*_fit` function takes the workload, its table, the `names` of the features to include, the
`full_fit` to warm-start from (None for the full model), a tolerance and a solver. It builds the matrices in
the library's preferred layout, outside the timed section, and returns a function that fits the model and
returns its log-likelihood and the value to pass as `full_fit`.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from xlogit import MultinomialLogit

from benchmarks.timing import measure_function

TOLERANCES = [10.0**-exponent for exponent in range(2, 10)]
IMPORT_PATHS = {"statsmodels": "statsmodels.api", "scikit-learn": "sklearn.linear_model"}


class Peer(NamedTuple):
    library: str
    prepare_fit: Callable
    solver: str


def _encode_features(workload, table, convert=np.asarray):
    """Return each feature's block of columns, by name. A categorical feature is one-hot encoded."""
    return {
        name: convert(pd.get_dummies(table[name], drop_first=True, dtype=np.uint8).to_numpy() * 1.0)
        if index < len(workload.level_counts)
        else convert(table[name][:, None])
        for index, name in enumerate(workload.feature_names)
    }


def _get_column_mask(blocks, names):
    return np.concatenate([[name in names] * block.shape[1] for name, block in blocks.items()])


def prepare_statsmodels_fit(workload, table, names, full_fit, tolerance, solver):
    """For least squares, the fit's second result is every feature's statistic, so no refit is needed."""
    blocks, action = _encode_features(workload, table), table["action"]
    design_matrix = np.hstack([np.ones((len(action), 1)), *map(blocks.get, names)])
    initial_weights = None
    if full_fit is not None:
        initial_weights = full_fit[np.r_[True, _get_column_mask(blocks, names)]].ravel("F")

    def fit():
        if not workload.action_count:
            result = sm.OLS(action, design_matrix, hasconst=True).fit(method=solver)
            return result.llf, len(action) * np.log1p(result.tvalues[1:] ** 2 / result.df_resid)
        model = (sm.Logit if workload.action_count == 2 else sm.MNLogit)(
            action, design_matrix, check_rank=False
        )
        result = model.fit(initial_weights, disp=0, **({"tol": tolerance} if tolerance else {}))
        return result.llf, result.params

    return fit


def measure_statsmodels_fit(workload, table):
    """Return the seconds of one statsmodels fit with default options."""
    design_matrix = sm.add_constant(np.hstack(list(_encode_features(workload, table).values())))
    model_class = {0: sm.OLS, 2: sm.Logit}.get(workload.action_count, sm.MNLogit)
    options = {"disp": 0} if workload.action_count else {}
    return measure_function(lambda: model_class(table["action"], design_matrix).fit(**options))[0]


def prepare_scikit_learn_fit(workload, table, names, full_fit, tolerance, solver):
    blocks = _encode_features(workload, table, sparse.csr_array if workload.level_counts else np.asarray)
    design_matrix = (sparse.hstack if workload.level_counts else np.hstack)([blocks[name] for name in names])
    action = table["action"]

    def fit():
        model = LogisticRegression(alpha=0.0, solver=solver, tol=tolerance, max_iter=10_000, warm_start=True)
        if full_fit is not None:
            model.coef_ = full_fit.coef_[:, _get_column_mask(blocks, names)]
            model.intercept_ = full_fit.intercept_.copy()
        model.fit(design_matrix, action)
        return np.log(model.predict_proba(design_matrix)[np.arange(len(action)), action]).sum(), model

    return fit


def prepare_glum_fit(workload, table, names, full_fit, tolerance, solver):
    categorical_count = len(workload.level_counts)
    frame, action = pd.DataFrame({name: table[name] for name in names}), table["action"]
    frame = frame.astype(
        {name: "category" for name in workload.feature_names[:categorical_count] if name in names}
    )
    design_matrix = frame if workload.level_counts else np.asfortranarray(frame)
    column_counts = [count - 1 for count in workload.level_counts]
    column_counts += [1] * (workload.feature_count - categorical_count)
    column_mask = np.repeat(np.isin(workload.feature_names, names), column_counts)
    initial_weights = None if full_fit is None else full_fit[np.r_[True, column_mask]]

    def fit():
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=0,
            solver=solver,
            gradient_tol=tolerance,
            drop_first=True,
            start_params=initial_weights,
        ).fit(design_matrix, action)
        probability = model.predict(design_matrix)
        log_likelihood = np.log(np.where(action, probability, 1 - probability)).sum()
        return log_likelihood, np.r_[model.intercept_, model.coef_]

    return fit


def prepare_xlogit_fit(workload, table, names, full_fit, tolerance, solver):
    row_count, action_count = len(table["action"]), workload.action_count
    features = np.array([[table[column] for column in workload.get_column_names(name)] for name in names]).T
    design_matrix = features.reshape(row_count * action_count, -1)
    action_index = np.tile(np.arange(action_count), row_count)
    row_index = np.repeat(np.arange(row_count), action_count)
    is_chosen = action_index == table["action"][row_index]
    weight_mask = np.r_[[True] * (action_count - 1), np.isin(workload.feature_names, names)]
    initial_weights = None if full_fit is None else full_fit[weight_mask]

    def fit():
        model = MultinomialLogit()
        options = {
            "init_coeff": initial_weights,
            "tol_opts": {"ftol": tolerance**2},
            "skip_std_errs": True,
            "verbose": 0,
        }
        model.fit(design_matrix, is_chosen, names, action_index, row_index, fit_intercept=True, **options)
        return model.loglikelihood, model.coeff_

    return fit


def prepare_network_fit(workload, table, names, full_fit, tolerance, solver):
    """The fit returns R², and ignores `full_fit`: a warm start would leak the dropped feature."""
    features = np.column_stack([table[name] for name in names])
    unit_count = int(np.clip(round(1.4 * len(features) ** 0.25), 4, 16))
    model = MLPRegressor(hidden_layer_sizes=unit_count, activation="tanh", solver=solver, random_state=0)
    return lambda: (model.fit(features, table["action"]).score(features, table["action"]), None)


def list_peers(workload):
    """Return the peers that support `workload`, with the one that is usually fastest first."""
    if workload.is_nonlinear:
        return [Peer("scikit-learn", prepare_network_fit, solver) for solver in ("lbfgs", "adam")]
    if workload.is_per_action:
        return [Peer("xlogit", prepare_xlogit_fit, "bfgs")]
    if not workload.action_count:
        return [Peer("statsmodels", prepare_statsmodels_fit, solver) for solver in ("qr", "pinv")]
    peers = [
        Peer("scikit-learn", prepare_scikit_learn_fit, solver)
        for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    ]
    # glum has no multinomial model, and its L-BFGS fails with SciPy 1.18.
    if workload.action_count == 2:
        peers.append(Peer("glum", prepare_glum_fit, "irls-ls"))
    return [*peers, Peer("statsmodels", prepare_statsmodels_fit, "newton")]


def measure_peer(workload, table, peer, expected_statistics, fit_count, tolerances, max_seconds):
    """Estimate the time of `fit_count` fits at the first of `tolerances` that is accurate enough.

    The time is extrapolated from the full fit and the refits without each feature of `expected_statistics`,
    a dict of likelihood-ratio statistics that the peer must match to a relative error of 1e-4.

    Returns:
        The seconds and the tolerance, or None if no tolerance matches or the time exceeds `max_seconds`.
    """

    def measure_fit(names, full_fit, tolerance):
        return measure_function(peer.prepare_fit(workload, table, names, full_fit, tolerance, peer.solver))

    warnings.simplefilter("ignore")
    all_names, expected = workload.feature_names, np.array(list(expected_statistics.values()))
    for tolerance in tolerances:
        seconds, (full_log_likelihood, full_fit) = measure_fit(all_names, None, tolerance)
        if not workload.action_count and not workload.is_nonlinear:
            statistics = full_fit[[all_names.index(name) for name in expected_statistics]]
        else:
            refits = [
                measure_fit([name for name in all_names if name != dropped_name], full_fit, tolerance)
                for dropped_name in expected_statistics
            ]
            seconds += (fit_count - 1) * np.mean([refit_seconds for refit_seconds, _ in refits])
            statistics = 2 * (
                full_log_likelihood - np.array([log_likelihood for _, (log_likelihood, _) in refits])
            )
        if seconds > max_seconds:
            return None
        if workload.is_nonlinear or np.all(np.abs(statistics - expected) <= 1e-4 * np.maximum(expected, 1)):
            return seconds, tolerance
    return None


def measure_pandas_read(path):
    """Return the seconds that pandas takes to read `path` with its fastest engine."""
    readers = {
        ".parquet": pd.read_parquet,
        ".jsonl": lambda path: pd.read_json(path, lines=True, engine="pyarrow"),
        ".xlsx": lambda path: pd.read_excel(path, engine="calamine"),
    }
    read_file = readers.get(path.suffix, lambda path: pd.read_csv(path, engine="pyarrow"))
    return measure_function(lambda: read_file(path))[0]
