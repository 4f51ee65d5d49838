"""Policy space identification: find which inputs an agent's decisions depend on. See `identify`."""

from importlib import import_module
from typing import TYPE_CHECKING

from polspace.errors import InputError as InputError

if TYPE_CHECKING:
    from polspace.api import identify as identify
    from polspace.applications.cloning import clone as clone
    from polspace.applications.planning import plan as plan
    from polspace.applications.policy import ClonedPolicy as ClonedPolicy
    from polspace.applications.policy import load_policy as load_policy
    from polspace.applications.tasks import choose_task as choose_task
    from polspace.design.probing import environments as environments
    from polspace.design.probing import probe as probe
    from polspace.design.probing import simulate as simulate
    from polspace.design.study import Study as Study
    from polspace.envs.base import Config as Config
    from polspace.envs.base import Continuous as Continuous
    from polspace.envs.base import Discrete as Discrete
    from polspace.envs.base import Environment as Environment
    from polspace.envs.base import Learner as Learner
    from polspace.experiments.runner import reproduce as reproduce
    from polspace.gym.recording import record as record
    from polspace.gym.task import GymTask as GymTask
    from polspace.inference.codes import Reason as Reason
    from polspace.inference.codes import ReasonCode as ReasonCode
    from polspace.inference.feature_test import Effect as Effect
    from polspace.inference.feature_test import FeatureTest as FeatureTest
    from polspace.inference.feature_test import FeatureTestResults as FeatureTestResults
    from polspace.models.families import Family as Family
    from polspace.models.families import PredictorLayout as PredictorLayout
    from polspace.models.fitted import FittedPolicy as FittedPolicy
    from polspace.results import Identification as Identification
    from polspace.results import Identifications as Identifications
    from polspace.results import Probe as Probe

_EXPORTS = {
    "api": ["identify"],
    "applications.cloning": ["clone"],
    "applications.planning": ["plan"],
    "applications.policy": ["ClonedPolicy", "load_policy"],
    "applications.tasks": ["choose_task"],
    "inference.codes": ["Reason", "ReasonCode"],
    "inference.feature_test": ["Effect", "FeatureTest", "FeatureTestResults"],
    "models.families": ["Family", "PredictorLayout"],
    "models.fitted": ["FittedPolicy"],
    "errors": ["InputError"],
    "experiments.runner": ["reproduce"],
    "gym.recording": ["record"],
    "gym.task": ["GymTask"],
    "design.probing": ["environments", "probe", "simulate"],
    "results": ["Identification", "Identifications", "Probe"],
    "envs.base": ["Config", "Continuous", "Discrete", "Environment", "Learner"],
    "design.study": ["Study"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the command starts without importing NumPy."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'polspace' has no attribute {name!r}")
        return getattr(import_module(f"polspace.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
