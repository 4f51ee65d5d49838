"""The settings of an identification: its model, test, level, multiplicity correction and rule."""

from dataclasses import dataclass
from numbers import Real
from pkgutil import resolve_name
from typing import Literal, get_args

from polspace.errors import InputError, validate_count
from polspace.inference.feature_test import FeatureTest
from polspace.models.families import Family

Rule = Literal["simplified", "combinatorial"]
Test = Literal["robust", "wilks"]
Correction = Literal["holm", "fdr", "none"]
ModelType = Literal["auto", "linear", "neural"]
DEFAULT_TEST: Test = "robust"
TESTS: dict[str, str] = {}
"""Further tests that `test` can select by name. Each is a "module:Class", imported only when selected."""


@dataclass(frozen=True)
class Settings:
    """The validated statistical options of `identify`.

    Attributes:
        rule: Whether to test each feature ("simplified") or search for minimal sets ("combinatorial").
        test: The name of a built-in or registered test, or a `FeatureTest` object.
        alpha: The error rate that `correction` controls.
        correction: The multiplicity correction: see `multiple_testing.adjust_p_values`.
        max_fits: The maximum number of fits of the combinatorial search.
        model: "auto" selects "linear" or "neural" by the fit of the linear model.
        hidden: The sizes of a network's hidden layers. None for one layer whose size grows with the log.
        seed: For a network's initial weights, and for the `rng` that a test receives.
        family: The distribution of the numeric action columns. None for the built-in Gaussian.

    Raises:
        InputError: A value is invalid, or two are incompatible.
    """

    rule: Rule = "simplified"
    test: Test | FeatureTest = DEFAULT_TEST
    alpha: float = 0.05
    correction: Correction = "holm"
    max_fits: int = 5000
    model: ModelType = "linear"
    hidden: tuple[int, ...] | None = None
    seed: int = 0
    family: Family | None = None

    def __post_init__(self) -> None:
        choices = {"rule": get_args(Rule), "correction": get_args(Correction)}
        if not hasattr(self.test, "run"):
            choices["test"] = (*get_args(Test), *TESTS)
        for parameter, names in choices.items():
            if (value := getattr(self, parameter)) not in names:
                raise InputError(f"There is no {parameter} {value!r}. Choose one of: {', '.join(names)}.")
        if self.test_object is not None:
            self._validate_test_object()
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise InputError(f"`alpha` must be between 0 and 1, such as 0.05, not {self.alpha!r}.")
        validate_count(self.max_fits, "max_fits")
        validate_count(self.seed, "seed", minimum=0)
        if self.hidden is not None:
            if self.model == "linear":
                raise InputError("`hidden` sizes a network, so it needs `policy='neural'` or 'auto'.")
            # An empty tuple is reported as an invalid size.
            for size in self.hidden or [None]:
                validate_count(size, "hidden")

    def _validate_test_object(self) -> None:
        if isinstance(self.test, type):
            raise InputError(f"`test` needs an instance, such as {self.test.__name__}(), not the class.")
        if self.family is not None or self.model == "neural" or self.hidden is not None:
            raise InputError(
                "This `test` fits its own model, so `policy` can only be 'auto', 'softmax' or 'gaussian', "
                "without `hidden`."
            )

    @property
    def test_object(self) -> FeatureTest | None:
        """The user's or the registered test. None for a built-in one, which `create_test` constructs."""
        if not isinstance(self.test, str):
            return self.test
        return resolve_name(TESTS[self.test])() if self.test in TESTS else None

    @property
    def needs_only_linear_fits(self) -> bool:
        """Whether the test uses no nuisance terms, jackknife or network, so that inputs can stay sparse."""
        return self.test == "wilks" and self.model != "neural"


def get_model_type(policy: str) -> ModelType:
    """Return the `Settings.model` that the `policy` argument of `identify` selects."""
    models: dict[str, ModelType] = {"auto": "auto", "neural": "neural"}
    return models.get(policy, "linear")
