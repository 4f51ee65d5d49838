"""Distributions of the action given a predictor. Each likelihood is defined once, in its own module."""

from typing import Any

from polspace.models.families.base import Family, PredictorLayout, validate_family
from polspace.models.families.categorical import CategoricalFamily
from polspace.models.families.gaussian import GaussianFamily

__all__ = ["FAMILIES", "CategoricalFamily", "Family", "GaussianFamily", "PredictorLayout", "resolve_family"]

FAMILIES: dict[str, Family] = {family.name: family for family in (CategoricalFamily(), GaussianFamily())}
"""The families that `policy` can select by name."""


def resolve_family(policy: Any) -> tuple[Any, Family | None]:
    """Split the user's `policy` into the name that determines how the action is read, and a family.

    Returns:
        For a family without a specialised fitter, "gaussian", which reads the action as numbers, and that
        family. Otherwise the name of the policy and None.

    Raises:
        InputError: `policy` is an object that does not implement `Family`.
    """
    if isinstance(policy, str) and policy not in FAMILIES:
        return policy, None
    family = FAMILIES[policy] if isinstance(policy, str) else policy
    validate_family(family)
    if type(family) is CategoricalFamily:
        return CategoricalFamily.name, None
    if type(family) is GaussianFamily and family.covariance is None:
        return GaussianFamily.name, None
    return GaussianFamily.name, family
