"""`polspace.clone`: behavioural cloning, restricted to the agent's policy space."""

import os
from dataclasses import dataclass, replace
from typing import Any

from polspace.api import analyse_one_agent, parse_keywords
from polspace.applications.document import build_document
from polspace.applications.policy import ClonedPolicy, check_destination
from polspace.applications.spaces import ResultSource, resolve_policy_space
from polspace.data.column_spec import Data, Names
from polspace.errors import InputError
from polspace.inference.config import Settings
from polspace.inference.pipeline import Verdicts, compute_verdicts
from polspace.io import names
from polspace.io.atomic import list_input_paths
from polspace.models import shrinkage
from polspace.models.fitted import FittedNeuralPolicy
from polspace.models.linear import LinearModel
from polspace.models.predictor import Predictor
from polspace.report import applications, text
from polspace.results import Identification


@dataclass(frozen=True, repr=False)
class Clone:
    """The result of `clone`.

    Attributes:
        policy: The fitted policy.
        features: The features that `policy` depends on.
        identification: The result of `identify` on the same data.
        out: The path that `policy` was saved to, if any.
    """

    policy: ClonedPolicy
    features: list[str]
    identification: Identification
    out: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-compatible dict, without the policy's weights."""
        return {
            "features": self.features,
            "inputs": self.policy.inputs,
            "out": self.out,
            "identification": self.identification.to_dict(),
        }

    def __repr__(self) -> str:
        return text.render_blocks(applications.describe_clone(self.to_dict()))


def clone(
    data: Data,
    *,
    uses: Names | None = None,
    result: ResultSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Clone:
    """Identify an agent's policy space, and fit a policy that is restricted to it.

    Args:
        data: The agent's decisions, as for `identify`.
        uses: The clone's features. By default they are selected from `data`.
        result: Instead of `uses`, an earlier result, such as that of `probe`, or the path of its JSON.
        out: A `.json` file to save the policy in.
        overwrite: Replace `out` even if it is not an unedited policy.
        **options: As for `identify`, except `by`, `workers`, `scheduler`, `report` and `progress`.

    Raises:
        InputError: The data or an option is invalid, or `out` cannot be written.
    """
    spec, settings = parse_keywords(options)
    if settings.family is not None:
        raise InputError(
            "A saved policy has softmax or Gaussian actions, so `policy` cannot be another family."
        )
    uses = resolve_policy_space(uses, result)
    if out is not None:
        check_destination(out, overwrite, list_input_paths(data, result))
    identification, (dataset, verdicts) = analyse_one_agent(data, spec, settings, confirmed=uses)
    model = verdicts.test_results.linear_model or LinearModel(dataset)
    if uses is None:
        selected_names = _select_features(model, verdicts, settings)
    else:
        selected_names = list(
            names.resolve_names(uses, [feature.name for feature in dataset.features], "uses", {})
        )
    feature_indices = [
        index
        for index, feature in enumerate(dataset.features)
        if feature.is_kept or feature.name in selected_names
    ]
    fitted_policy = identification.fitted_policy
    if isinstance(fitted_policy, FittedNeuralPolicy):
        excluded = [feature for index, feature in enumerate(dataset.features) if index not in feature_indices]
        predictor = fitted_policy.fit_restricted(dataset, [excluded])[0].build_predictor(dataset)
    else:
        weights = shrinkage.fit_shrunk_weights(model, feature_indices)
        predictor = Predictor(weights[:, 1:], weights[:, 0])
    policy = ClonedPolicy(build_document(dataset, feature_indices, predictor))
    if out is not None:
        policy.save(out, overwrite=overwrite)
    return Clone(
        policy, dataset.get_feature_names(feature_indices), identification, None if out is None else str(out)
    )


def _select_features(model: LinearModel, verdicts: Verdicts, settings: Settings) -> list[str]:
    """Select the used features, and any undetected ones that improve the clone's predictions."""
    dataset, test_results = model.dataset, verdicts.test_results
    if isinstance(test_results.fitted_policy, FittedNeuralPolicy):
        if verdicts.minimal_sets is None and any(verdicts.masked_by.values()):
            verdicts = compute_verdicts(dataset, replace(settings, rule="combinatorial", model="neural"))
        return (verdicts.minimal_sets or [verdicts.used])[0]
    required_indices = {
        index
        for index, feature in enumerate(dataset.features)
        if feature.is_kept or feature.name in verdicts.used
    }
    design_effects = {
        index: max(test_results.design_effects.get(feature.name, 1.0), 1.0)
        for index, feature in enumerate(dataset.features)
        # A proxy for a nonlinear term or for history causes causal confusion in a clone.
        if index not in required_indices
        and feature.name not in test_results.proxies
        and (feature.name in verdicts.p_values or not test_results.dofs.get(feature.name))
    }
    return dataset.get_feature_names(
        required_indices | shrinkage.select_predictive_features(model, required_indices, design_effects)
    )
