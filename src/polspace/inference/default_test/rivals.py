"""The terms that might explain one feature away, chosen as the policy without it would choose them."""

from dataclasses import dataclass, replace

import numpy as np

from polspace.data.dataset import BoolArray
from polspace.inference.default_test import origins
from polspace.inference.default_test.memory import finer_history_terms, history_terms
from polspace.inference.default_test.selection import ENTRY_LEVEL, Regression
from polspace.inference.default_test.terms import Term, lagged
from polspace.inference.default_test.variables import Variables
from polspace.models.components import IrlsTerms

MOST_COLUMNS = 60
BEYOND_CHANCE = 3e-4
"""A level that none of a hundred or so terms is likely to reach by luck."""


@dataclass(frozen=True)
class Contest:
    """One feature against the terms that could take its place, for one part of the action."""

    variables: Variables
    own: BoolArray
    """Marks the feature's variables."""
    without: IrlsTerms
    full: IrlsTerms
    known_noise: bool

    def rivals(self, shortlist: list[Term]) -> list[Term]:
        static = [term for term in shortlist if not term.is_history]
        history = self._history([term for term in shortlist if term.is_history])
        copied = origins.copied_history(self.variables, self.own, history)
        history = [term for term in history if term not in copied]
        suspect = bool(history) or origins.is_predicted(self.variables, self.own, static, BEYOND_CHANCE)
        level = ENTRY_LEVEL if suspect else BEYOND_CHANCE

        chosen, regression = self._select(static + history, level)
        if any(term.is_history for term in chosen) and self._memory_is_needless(regression):
            chosen, _ = self._select(static, level)
            history = []
        if finer := {curve: term for term in chosen if term.finer and (curve := term.finer())}:
            chosen, _ = self._select(list(finer), BEYOND_CHANCE**2, given=chosen)
            chosen = [term for term in chosen if term not in map(finer.get, chosen)]
        # The last error of a curved policy is made of the last values of its curves.
        if any(term.is_history for term in chosen) and (
            echoes := [lagged(term, self.variables) for term in chosen if not term.is_history]
        ):
            chosen, _ = self._select(
                echoes + [term for term in history if term not in chosen], level, given=chosen
            )

        # Terms that merely rebuild the feature must earn their place beside it.
        doubtful = [term for term in chosen if copied and term.kind in ("lag", "surprise")]
        if any(not term.is_history for term in chosen) and origins.is_function_of_others(
            self.variables, self.own, static
        ):
            doubtful = chosen
        if doubtful:
            trusted = [term for term in chosen if term not in doubtful]
            chosen, _ = self._select(doubtful, ENTRY_LEVEL, given=trusted, beside_feature=True)
        return self._with_finer_history(chosen) if history else chosen

    def _with_finer_history(self, chosen: list[Term]) -> list[Term]:
        """In a long enough log, what a coarse model of memory misses passes for the effect of a fed input.

        The finer terms could rebuild such an input, so the agent must first show a memory beside it.
        """
        if self.variables.echoes[self.own].any():
            return chosen
        probes = finer_history_terms(self.variables, self.full)
        earned = self._select(probes, ENTRY_LEVEL, given=chosen, beside_feature=True)[0][len(chosen) :]
        # A flexible policy fits part of the bias by chance, and so takes it out of the errors.
        with_actions = (bool(earned) and self.variables.is_wide) or self._has_memory(chosen)
        if not (earned or with_actions):
            return chosen
        finer = finer_history_terms(self.variables, self.without)
        if with_actions:
            finer += finer_history_terms(self.variables, replace(self.full, residual=self.full.action))
        outputs, decisions = self.full.score.shape
        if len(finer) * outputs <= min(decisions // (20 * outputs), 2 * MOST_COLUMNS):
            return chosen + finer
        return chosen + [finer[probes.index(term)] for term in earned]

    def _has_memory(self, chosen: list[Term]) -> bool:
        """Whether the past clearly moves the agent, even beside the feature."""
        curves = [term for term in chosen if not term.is_history]
        history = list(history_terms(self.variables, self.full))
        return self._select(history, BEYOND_CHANCE, given=curves, beside_feature=True)[0] != curves

    def _history(self, lags: list[Term]) -> list[Term]:
        """The history terms, unless they could only soak up the traces of the feature's own effect.

        That is so if it is fixed for the episode, or if the past neither feeds it nor moves the agent.
        """
        if not self.variables.moves[self.own].any():
            return []
        history = [*lags, *history_terms(self.variables, self.without)]
        if origins.is_predicted(self.variables, self.own, history, ENTRY_LEVEL / 2):
            return history
        return history if self._has_memory([]) else []

    def _memory_is_needless(self, with_history: Regression) -> bool:
        """Whether a curved response to the feature predicts the action far better than history does.

        A policy that is not linear leaves errors that last from step to step, and so imitates memory.
        """
        if self.known_noise:
            return False
        inputs, residual = self.variables.values, self.without.score
        left = float(np.diag(with_history.unexplained).mean()) / max(with_history.residual_dof, 1)
        blind = origins.roughness(inputs[~self.own], residual)
        return origins.roughness(inputs, residual) < 0.75 * min(left, blind)

    def _select(
        self, terms: list[Term], level: float, given: list[Term] | None = None, beside_feature: bool = False
    ) -> tuple[list[Term], Regression]:
        working, given = self.full if beside_feature else self.without, given or []
        outputs, decisions = working.score.shape
        inputs = self.variables.values[(~self.own | beside_feature) & ~self.variables.per_action]
        regression = Regression.of(inputs, given + terms, working.score / working.weight, working.weight)
        regression.add(given)
        most_columns = min(decisions // (10 * (outputs if self.known_noise else 1)), MOST_COLUMNS)
        return given + regression.forward(terms, most_columns, self.known_noise, level), regression


def best_predictors(variables: Variables, own: BoolArray, terms: list[Term]) -> list[Term]:
    """The terms that do most to predict the feature, as against all that the policy happened to need."""
    regression = Regression.of(variables.values[~own & ~variables.per_action], terms, variables.values[own])
    return regression.forward(terms, MOST_COLUMNS, known_noise=False)[:2] or terms
