"""`polspace.Study`: the round loop on disk, for an agent that cannot be called, such as a person."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.column_spec import ColumnSpec, Expressions, Missing, Names, Policy
from polspace.data.dataset import Dataset
from polspace.design import loop, probing
from polspace.design.protocols import Strategy
from polspace.design.results import AddedRound, NextRound
from polspace.design.state import Proposal, StudyState
from polspace.design.storage import logs
from polspace.design.storage.setup import EnvironmentSetup, TrialTableSetup, load_setup
from polspace.design.storage.store import FORMAT_VERSION, SETUP_NAME, Store, get_round_name
from polspace.design.strategies import StrategyName, resolve_strategy
from polspace.diagnostics import compute_study_plot_data, sample_dataset
from polspace.errors import InputError, validate_count
from polspace.identification.rounds import MAX_ROUND_COUNT
from polspace.inference.config import DEFAULT_TEST, Correction, Settings, Test
from polspace.io import writer
from polspace.io.paths import expand_pattern
from polspace.report import page
from polspace.results import LazyPlotData, Probe

File = str | os.PathLike[str]
DEFAULT_TRIAL_COUNT = 200
MAX_TRIAL_COUNT = 100_000


class Study:
    """An existing study. `Study.init` creates one.

    Args:
        folder: The study's directory.

    Raises:
        InputError: If the directory holds no study, or one that is damaged or has a newer format.
    """

    def __init__(self, folder: File) -> None:
        self._store = Store(folder)
        self._setup = load_setup(self._store)
        self._store.remove_stale_drafts()

    @classmethod
    def init(
        cls,
        folder: File,
        *,
        env: str | None = None,
        candidates: File | None = None,
        action: Names | None = None,
        episode: str | None = None,
        features: Names | None = None,
        ignore: Names | None = None,
        categorical: Names | None = None,
        encoding: str | None = None,
        policy: Policy = "auto",
        trials: int = DEFAULT_TRIAL_COUNT,
        rounds: int = probing.DEFAULT_ROUND_COUNT,
        strategy: StrategyName = "information",
        test: Test = DEFAULT_TEST,
        alpha: float = Settings.alpha,
        correction: Correction = Settings.correction,
        seed: int = 0,
    ) -> Self:
        """Create a study of an environment, or of a table of candidate trials.

        Args:
            folder: The study's directory. It must not hold a study already.
            env: A built-in environment's name, or `module:attribute`.
            candidates: Instead, a file with one row per trial and one column per feature.
            action, episode: The logs' columns. For an environment they default to those of `simulate`.
            features, ignore, categorical, encoding, policy: As for `identify`, applied to `candidates`.
            trials: The number of candidates to select for each round.
            rounds, strategy, test, alpha, correction, seed: As for `probe`, but `strategy` and `test` must be
                names, because they are stored.

        Raises:
            InputError: If an argument is invalid, or the directory holds a study or cannot be written.
        """
        if not isinstance(test, str):
            raise InputError("A study stores the name of its `test`, so pass 'robust' or 'wilks'.")
        if not isinstance(strategy, str):
            raise InputError("A study stores the name of its `strategy`. Pass an object to Study.next.")
        Settings(test=test, alpha=alpha, correction=correction)  # validates them
        validate_count(rounds, "rounds", maximum=MAX_ROUND_COUNT)
        validate_count(trials, "trials", minimum=10, maximum=MAX_TRIAL_COUNT)
        validate_count(seed, "seed", minimum=0)
        resolve_strategy(strategy)
        record: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "rounds": int(rounds),
            "seed": int(seed),
            "strategy": strategy,
            "settings": {"test": test, "alpha": float(alpha), "correction": correction},
        }
        if (env is None) == (candidates is None):
            raise InputError("Give either `env`, or `candidates` with `action`.")
        source_files = []
        if candidates is None:
            if (
                features
                or ignore
                or categorical
                or encoding
                or policy != "auto"
                or trials != DEFAULT_TRIAL_COUNT
            ):
                raise InputError(
                    "`features`, `ignore`, `categorical`, `encoding`, `policy` and `trials` need "
                    "`candidates`."
                )
            record |= EnvironmentSetup.build_record(env, action, episode)
        elif action is None:
            raise InputError(
                "`candidates` needs `action`: the column of your logs that will hold the decision."
            )
        else:
            spec = ColumnSpec(
                action=action,
                episode=episode,
                features=features,
                ignore=ignore,
                categorical=categorical,
                encoding=encoding,
                policy=policy,
            )
            record |= TrialTableSetup.build_record(Path(candidates), spec, int(trials), strategy)
            source_files = expand_pattern(candidates)

        store = Store(folder)
        with store.open_draft(source_files) as draft:
            if source_files:
                record |= TrialTableSetup.copy_candidates(source_files[0], draft / record["candidates"])
            if not store.publish_record(draft, SETUP_NAME, record, source_files):
                raise InputError(f"{store.directory} holds a study already. Choose another directory.")
        return cls(folder)

    def next(
        self, out: File | None = None, *, overwrite: bool = False, strategy: Strategy | None = None
    ) -> NextRound:
        """Return what to show the agent next. The answer is stored, and is the same until a round is added.

        Args:
            out: In a study of candidates, a file to write the selected trials to.
            overwrite: Whether to replace `out` even if it is not an unedited list of this study's trials.
            strategy: An object that proposes this round instead of the study's own strategy. It is not called
                if the round has a stored proposal, or for an environment's first round.

        Raises:
            InputError: If `out` cannot be written, the proposal is invalid, or the study is damaged.
        """
        if isinstance(strategy, str):
            raise InputError("`strategy` must be an object here. Pass a name to Study.init.")
        strategy = resolve_strategy(self._setup.strategy_name if strategy is None else strategy)
        state = self._load_state()
        round_number = state.round_count + 1
        destination = None if out is None else self._setup.create_trials_destination(Path(out), overwrite)
        if destination and not state.is_finished:
            destination.validate_path()
        if state.is_finished or (proposal := self._propose_round(state, strategy)) is None:
            return NextRound(round_number, [], state.undetected_features, done=True)
        next_round = NextRound(round_number, proposal.config, proposal.targets, done=False)
        if (columns := self._setup.get_trial_columns(proposal.config)) is None:
            return next_round
        if destination:
            writer.write_table(columns, destination)
        trials = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return replace(next_round, trials=trials, out=None if out is None else str(out))

    def add(
        self,
        files: File | Sequence[File],
        *,
        config: ArrayLike | None = None,
        missing: Missing | None = None,
        where: Expressions | None = None,
        encoding: str | None = None,
    ) -> AddedRound:
        """Add the log of one round. A log that the study holds already changes nothing.

        Args:
            files: The round's log, in one file or several. The study keeps a copy of the columns in use.
            config: The configuration that was used, if it is not the one that `next` last returned.
            missing, where, encoding: As for `identify`.

        Raises:
            InputError: If the log is invalid, overlaps an earlier round or is an edited copy of one, or the
                round budget is spent. The study is then unchanged.
        """
        patterns = [files] if isinstance(files, str | os.PathLike) else files
        paths = [path for pattern in patterns for path in expand_pattern(pattern)]
        actual_config = None if config is None else self._setup.resolve_config(config)
        spec = ColumnSpec(**self._setup.log_options, missing=missing, where=where, encoding=encoding)
        log = loop.RoundLog(logs.load_log(paths, spec))
        self._setup.validate_actions(log.dataset)
        decision_count = log.dataset.row_count
        copy_fields: dict[str, Any] = {}
        with self._store.open_draft() as draft:
            # A concurrent `add` may publish this round number first. Then retry, also against its log.
            while True:
                state = self._load_state()
                proposal = self._get_current_proposal(state)
                if actual_config is not None:
                    proposal = replace(proposal, config=actual_config)
                earlier_logs = logs.iter_stored_logs(self._store, state.round_count, self._setup.log_options)
                try:
                    new_state = loop.complete_round(
                        state, proposal, log, earlier_logs, skip_used_features=False
                    )
                except loop.RepeatedLogError as error:
                    if error.kind != "same":
                        raise
                    return AddedRound(
                        error.round_number, decision_count, added=False, used=state.used_features
                    )
                copy_fields = copy_fields or logs.copy_log(
                    paths, spec, log.fingerprints, draft, self._setup.log_options
                )
                result = new_state.latest_result
                assert result is not None
                record = asdict(proposal) | copy_fields | {"result": result.to_dict()}
                if self._store.publish_record(draft, get_round_name(new_state.round_count), record, paths):
                    break
        notes = _list_new_notes(log.dataset, state)
        return AddedRound(
            new_state.round_count, decision_count, added=True, used=new_state.used_features, notes=notes
        )

    def status(self, report: File | None = None, *, overwrite: bool = False) -> Probe:
        """Return the pooled result so far. α holds however often it is read, and whenever the study stops.

        Args:
            report: An HTML file to write the report to.
            overwrite: Whether to replace `report` even if it is not an unedited report.

        Raises:
            InputError: If `report` cannot be written, or the study is damaged.
        """
        page.check_destination(report, overwrite, self._store.list_records())
        state = self._load_state()
        if result := state.build_result():
            draw_config = partial(self._setup.draw_config, state.used_features)
            result = replace(
                result,
                lazy_plot_data=LazyPlotData(
                    partial(compute_study_plot_data, state, self._sample_round, draw_config)
                ),
            )
        else:
            result = state.build_empty_result(self._setup.log_options["policy"], self._setup.notes)
        if report is not None:
            result.report(report, overwrite=overwrite)
        return result

    def _load_state(self) -> StudyState:
        return self._store.load_state(self._setup.initial_state)

    def _load_round(self, round_number: int) -> Dataset:
        return logs.load_stored_log(self._store, round_number, self._setup.log_options)

    def _sample_round(self, round_index: int) -> Dataset:
        return sample_dataset(self._load_round(round_index + 1))

    def _propose_round(self, state: StudyState, strategy: Strategy) -> Proposal | None:
        """Return the next round's proposal, after computing and storing it if necessary."""
        round_number = state.round_count + 1
        has_default_config = round_number == 1 and self._setup.get_unchanged_config(state)
        if not has_default_config and self._store.load_proposal(round_number) is None:
            rng = np.random.default_rng([self._setup.seed, state.round_count])
            if (proposal := loop.propose_round(state, self._setup.load_backend(), strategy, rng)) is None:
                return None
            self._store.save_proposal(round_number, proposal, self._setup.source_files)
        # Read it back, because a concurrent `next` may have stored its proposal first.
        return self._get_current_proposal(state)

    def _get_current_proposal(self, state: StudyState) -> Proposal:
        """Return the stored proposal for the next round or, if there is none, the unchanged configuration."""
        stored_proposal = self._store.load_proposal(state.round_count + 1)
        return stored_proposal or Proposal(self._setup.get_unchanged_config(state), state.undetected_features)


def _list_new_notes(dataset: Dataset, state: StudyState) -> tuple[str, ...]:
    """Return the notes on `dataset` that no round in `state` has."""
    earlier_notes = {note for result in state.results if result for note in result.notes}
    return tuple(note for note in dataset.notes if note not in earlier_notes)
