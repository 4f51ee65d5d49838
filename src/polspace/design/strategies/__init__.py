"""The registry of strategies. To add one, write a module with a `Strategy` class, and list it here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from polspace.errors import InputError

if TYPE_CHECKING:
    from polspace.design.protocols import Strategy

STRATEGIES = {
    "information": f"{__name__}.information:InformationStrategy",
    "gradient": f"{__name__}.gradient:GradientStrategy",
    "random": f"{__name__}.random:RandomStrategy",
    "fixed": f"{__name__}.fixed:FixedStrategy",
}
"""Each strategy's class, as a reference, so that the command line can list the names without NumPy."""

type StrategyName = str
"""A key of `STRATEGIES`."""


def resolve_strategy(strategy: StrategyName | Strategy) -> Strategy:
    """Return the registered strategy with this name, or `strategy` itself if it is an object.

    Raises:
        InputError: If `strategy` is neither a registered name nor an object with `propose_config`.
    """
    if isinstance(strategy, str):
        if strategy not in STRATEGIES:
            raise InputError(f"There is no strategy {strategy!r}. Choose one of: {', '.join(STRATEGIES)}.")
        strategy_class: type[Strategy] = resolve_name(STRATEGIES[strategy])
        return strategy_class()
    if isinstance(strategy, type) or not callable(getattr(strategy, "propose_config", None)):
        raise InputError(
            f"`strategy` must be one of {', '.join(STRATEGIES)}, or an instance of a class with the method "
            f"propose_config(state, backend, rng), not {strategy!r}."
        )
    return strategy
