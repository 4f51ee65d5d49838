"""The round loop: propose a configuration, collect a log, check it for repeats, test it, and record it.

`run_rounds` runs the whole loop for an agent that can be called. A `Study` runs the same two steps,
`propose_round` and `complete_round`, in separate processes, and its user collects the log between them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.dataset import Dataset, FloatArray
from polspace.design.protocols import EnvironmentBackend, Strategy
from polspace.design.repeats.detection import EarlierLog, RepeatKind, find_repeat
from polspace.design.repeats.fingerprints import Fingerprints, compute_fingerprints
from polspace.design.state import Proposal, StudyState
from polspace.errors import InputError, NoEvidenceError
from polspace.identification.rounds import identify_round


@dataclass(frozen=True)
class RoundLog:
    """The decisions collected in one round."""

    dataset: Dataset

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Each decision's fingerprint, computed only if duplicate detection needs it."""
        return compute_fingerprints(self.dataset)


class RepeatedLogError(NoEvidenceError):
    """A log repeats decisions of the earlier log with the number `round_number`, counted from 1."""

    def __init__(self, round_number: int, kind: RepeatKind) -> None:
        super().__init__(round_number, kind)
        self.round_number, self.kind = round_number, kind

    def __str__(self) -> str:
        if self.kind == "edited":
            return (
                f"All but a few of these decisions were added in round {self.round_number}, so this log is "
                "an edited copy, and would count twice. A stored round never changes: to use a corrected "
                "log, start a new study."
            )
        return (
            f"Some of these decisions were added in round {self.round_number}, and would count twice. Add "
            'only the new rows, in a file of their own or with `where` (as in "episode >= 100").'
        )


def run_rounds(
    state: StudyState,
    backend: EnvironmentBackend,
    strategy: Strategy,
    collect: Callable[[FloatArray], Dataset],
    rng: np.random.Generator,
    *,
    initial_config: ArrayLike | None = None,
    check_repeats: bool = True,
) -> Iterator[StudyState]:
    """Run rounds until the study is finished or `strategy` stops, and yield the state after each.

    A round whose log is uninformative, or repeats an earlier one, is recorded without a result.

    Args:
        state: The state before the first round.
        backend: The environment.
        strategy: Chooses each configuration after the first.
        collect: Lets the agent adapt to a configuration of shape (config_size,), and returns its decisions.
        rng: The strategy's source of randomness.
        initial_config: The first round's configuration. By default, the environment's own.
        check_repeats: Whether `collect` might return earlier decisions again, as it does with a fixed seed.
    """
    proposal: Proposal | None = Proposal(backend.resolve_config(initial_config), state.undetected_features)
    earlier_logs: list[EarlierLog] = []
    while proposal is not None:
        log = None
        try:
            log = RoundLog(collect(np.array(proposal.config)))
            state = complete_round(state, proposal, log, earlier_logs, skip_used_features=True)
        except RepeatedLogError:
            state, log = state.add_round(proposal, None), None
        except NoEvidenceError:
            state = state.add_round(proposal, None)
        if check_repeats and log is not None:
            # No dataset is kept: with a fixed seed, equal actions are a repeat even if some inputs changed.
            earlier_logs.append(EarlierLog(log.fingerprints, load_dataset=lambda: None))
        yield state
        proposal = propose_round(state, backend, strategy, rng)


def propose_round(
    state: StudyState, backend: EnvironmentBackend, strategy: Strategy, rng: np.random.Generator
) -> Proposal | None:
    """Return the validated proposal of `strategy`, or None if the study is finished or `strategy` stops.

    Raises:
        InputError: If `strategy` returns an invalid configuration or an unknown target.
    """
    if state.is_finished or (proposal := strategy.propose_config(state, backend, rng)) is None:
        return None
    if not isinstance(proposal, Proposal):
        raise InputError(f"`strategy` must return a Proposal or None, not a {type(proposal).__name__}.")
    if not set(proposal.targets) <= set(state.features):
        raise InputError(f"`strategy` must propose a list of features as targets, not {proposal.targets!r}.")
    try:
        return Proposal(backend.resolve_config(proposal.config), list(proposal.targets))
    except InputError as error:
        raise InputError(f"`strategy` proposed an invalid configuration. {error}") from error


def complete_round(
    state: StudyState,
    proposal: Proposal,
    log: RoundLog,
    earlier_logs: Iterable[EarlierLog],
    *,
    skip_used_features: bool,
) -> StudyState:
    """Check that `log` is new, test it, and return `state` with the round recorded.

    Args:
        state: The earlier rounds.
        proposal: The proposal under which `log` was collected.
        log: The round's decisions.
        earlier_logs: The logs that `log` must not repeat, oldest first.
        skip_used_features: Whether to save time by not testing the features that are already detected.

    Raises:
        RepeatedLogError: If `log` repeats decisions of an earlier log.
        NoEvidenceError: If `log` is too short, or its action never varies.
        InputError: If the round budget is spent.
    """
    for round_number, earlier_log in enumerate(earlier_logs, start=1):
        if kind := find_repeat(log.dataset, log.fingerprints, earlier_log):
            raise RepeatedLogError(round_number, kind)
    if state.round_count >= state.max_round_count:
        raise InputError(
            f"The study has had all its {state.round_count} rounds, which used up its α. Start another for "
            "further decisions."
        )
    skipped_features = state.used_features if skip_used_features else []
    result = identify_round(log.dataset, state.settings, state.max_round_count, skipped_features)
    return state.add_round(proposal, result)
