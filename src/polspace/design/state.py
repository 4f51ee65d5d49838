"""The state of a study: its completed rounds, which are all that a strategy may know about the agent."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from polspace.identification.rounds import pool_rounds
from polspace.inference.codes import Note, NoteCode, Reason, ReasonCode
from polspace.inference.config import Settings
from polspace.inference.feature_test import get_test_name
from polspace.report.notes import format_note
from polspace.report.reasons import format_reason
from polspace.results import FeatureResult, Identification, Probe, Round


@dataclass(frozen=True)
class Proposal:
    """A strategy's choice for one round.

    Attributes:
        config: The configuration ω. For a table of trials, the row numbers (from 1) in presentation order.
        targets: The features that the round is meant to reveal.
    """

    config: list[float]
    targets: list[str]


@dataclass(frozen=True)
class StudyState:
    """The immutable record of a study's rounds, oldest first.

    Attributes:
        features: The names of all candidate features.
        settings: The test, α and the multiplicity correction.
        max_round_count: The round budget. The rounds share α, so it is fixed before the first one.
        proposals: Each round's configuration and targets.
        results: Each round's own result, or None if the round gave no evidence.
        shown: For each round, the features detected in all rounds up to it.
    """

    features: Sequence[str]
    settings: Settings
    max_round_count: int
    proposals: tuple[Proposal, ...] = ()
    results: tuple[Identification | None, ...] = ()
    used_by_round: tuple[list[str], ...] = ()

    @property
    def round_count(self) -> int:
        """The number of completed rounds."""
        return len(self.results)

    @property
    def used_features(self) -> list[str]:
        """The features detected so far."""
        return self.used_by_round[-1] if self.used_by_round else []

    @property
    def undetected_features(self) -> list[str]:
        """The features not detected so far."""
        return [name for name in self.features if name not in self.used_features]

    @property
    def latest_result(self) -> Identification | None:
        """The result of the last round that gave evidence, if any."""
        return next(filter(None, reversed(self.results)), None)

    @property
    def is_finished(self) -> bool:
        """Whether the round budget is spent, or every feature is detected."""
        return self.round_count >= self.max_round_count or not self.undetected_features

    def add_round(self, proposal: Proposal, result: Identification | None) -> Self:
        """Return the state after one more round."""
        state = replace(self, proposals=(*self.proposals, proposal), results=(*self.results, result))
        return replace(state, used_by_round=(*self.used_by_round, state.find_used_features()))

    def find_used_features(self) -> list[str]:
        """Return the features that the pooled test rejects. A subclass may apply another rule."""
        pooled_result = self.pool_results()
        return pooled_result.used if pooled_result else []

    def pool_results(self) -> Identification | None:
        """Combine all rounds into one result, or return None if no round gave evidence."""
        results = [result for result in self.results if result]
        return pool_rounds(results, self.settings, self.max_round_count) if results else None

    def get_revealed_features(self) -> dict[int, list[str]]:
        """Return the features first detected in each round, by the round's index.

        A round that revealed nothing is included only if it is the last one with evidence.
        """
        detected_features: list[str] = []
        revealed_features: dict[int, list[str]] = {}
        for index, result in enumerate(self.results):
            if result:
                revealed_features = {key: names for key, names in revealed_features.items() if names}
                new_features = [name for name in self.used_by_round[index] if name not in detected_features]
                revealed_features[index] = new_features
                detected_features += new_features
        return revealed_features

    def build_result(self) -> Probe | None:
        """Return the result of the whole study, or None if no round gave evidence."""
        if (pooled_result := self.pool_results()) is None:
            return None
        rounds = tuple(
            Round(proposal.config, result.episodes if result else 0, used, proposal.targets)
            for proposal, result, used in zip(self.proposals, self.results, self.used_by_round, strict=True)
        )
        if empty_round_count := self.results.count(None):
            note = format_note(Note(NoteCode.ROUNDS_WITHOUT_EVIDENCE, {"round_count": empty_round_count}))
            pooled_result = replace(pooled_result, notes=(*pooled_result.notes, note))
        values = {field.name: getattr(pooled_result, field.name) for field in fields(pooled_result)}
        return Probe(**values, rounds=rounds, retrainings=len(rounds) - 1)

    def build_empty_result(self, policy: str, notes: Sequence[str]) -> Probe:
        """Return the result of a study that has no rounds yet, in which no feature is testable."""
        reason = Reason(ReasonCode.NO_DATA)
        return Probe(
            policy=policy,
            rule=self.settings.rule,
            test=get_test_name(self.settings.test),
            alpha=self.settings.alpha,
            correction=self.settings.correction,
            decisions=0,
            dropped=0,
            dropped_by={},
            episodes=0,
            actions={},
            log_likelihood=0.0,
            used=[],
            features=tuple(
                FeatureResult(name, "not_testable", format_reason(reason), reason_code=reason.code)
                for name in self.features
            ),
            weights=(),
            sets=None,
            complete=True,
            fits=0,
            notes=tuple(notes),
            rounds=(),
            retrainings=0,
        )
