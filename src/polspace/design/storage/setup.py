"""A study's setup record, and everything in which a study of an environment and one of trials differ."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from polspace.data.column_spec import ColumnSpec, Names, to_string_list
from polspace.data.dataset import Dataset
from polspace.design import backend, probing
from polspace.design.protocols import ConfigurableBackend, EnvironmentBackend
from polspace.design.state import StudyState
from polspace.design.storage.store import SETUP_NAME, Store
from polspace.design.strategies import StrategyName
from polspace.design.trial_table.backend import TrialTableBackend
from polspace.envs.base import Config
from polspace.errors import InputError
from polspace.inference.config import Settings, get_model_type
from polspace.io import writer
from polspace.io.atomic import Destination, compute_checksum
from polspace.io.columns import Array
from polspace.io.names import format_names
from polspace.io.trials import Trials, load_trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def load_setup(store: Store) -> StudySetup:
    """Read the setup of the study in `store`, or raise InputError if it is absent or damaged."""
    record = store.load_setup_record()
    setup_class = TrialTableSetup if "candidates" in record else EnvironmentSetup
    with store.wrap_read_errors(SETUP_NAME):
        return setup_class(store, record)


class StudySetup(ABC):
    """The options that `Study.init` stored. Only `load_backend` and `draw_config` import an environment.

    Attributes:
        log_options: The keyword arguments of `identify` that describe the study's logs.
        initial_state: The state before the first round.
        strategy_name: The study's strategy.
        seed: The strategy's random seed.
        notes: The notes on the candidates.
        source_files: The files that a proposal derives from, and whose permissions it must not exceed.
    """

    def __init__(self, store: Store, record: dict[str, Any]) -> None:
        self._store, self._record = store, record
        self.log_options: dict[str, Any] = dict(record["log"])
        settings = Settings(**record["settings"], model=get_model_type(self.log_options["policy"]))
        self.initial_state = StudyState(list(self.log_options["features"]), settings, int(record["rounds"]))
        self.strategy_name: StrategyName = record["strategy"]
        self.seed: int = record["seed"]
        self.notes: list[str] = record["notes"]
        self.source_files: list[Path] = []

    @abstractmethod
    def load_backend(self) -> EnvironmentBackend:
        """Return the backend, or raise InputError if it has changed since the study was created."""

    @abstractmethod
    def get_unchanged_config(self, state: StudyState) -> list[float]:
        """Return the configuration of a next round that has no proposal; empty if it is unknown."""

    @abstractmethod
    def resolve_config(self, config: ArrayLike) -> list[float]:
        """Return a user's `config` for a round as a list, or raise InputError if it is invalid."""

    @abstractmethod
    def get_trial_columns(self, config: Sequence[float]) -> dict[str, Array] | None:
        """Return the cells of the trials that `config` selects, by column; None for an environment."""

    @abstractmethod
    def create_trials_destination(self, path: Path, overwrite: bool) -> Destination:
        """Return the destination of the selected trials, or raise InputError for an environment."""

    @abstractmethod
    def draw_config(self, used_features: Sequence[str], axes: Axes, config: Sequence[float]) -> None:
        """Draw a round's `config` for the report."""

    def validate_actions(self, dataset: Dataset) -> None:
        """Raise InputError if the setup records a number of actions, and `dataset` has more labels."""
        action_count, labels = self._record.get("actions"), getattr(dataset.actions[0], "labels", ())
        if action_count and len(labels) > action_count:
            raise InputError(
                f"The environment has {action_count} actions, but the log has {len(labels)}: "
                f"{format_names(labels)}. Declare the code for no response with `missing`."
            )


class EnvironmentSetup(StudySetup):
    """The setup of a study of a JAX environment or a `GymTask`."""

    @staticmethod
    def build_record(env: object, action: Names | None, episode: str | None) -> dict[str, Any]:
        """Return the record's fields that describe `env`. `action` and `episode` override its columns."""
        if not isinstance(env, str):
            raise InputError("A study stores its environment's name, so pass it as 'module:attribute'.")
        env_backend = backend.load_backend(env)
        log_options = env_backend.log_options
        columns = {
            "action": to_string_list(action or log_options["action"]),
            "episode": episode or log_options["episode"],
        }
        return {
            "env": env,
            "config": probing.environments(env).envs[0]["config"],
            "actions": env_backend.action_count,
            "log": log_options | columns,
            "notes": [],
        }

    def load_backend(self) -> ConfigurableBackend:
        env_backend, config_size = (
            backend.load_backend(self._record["env"]),
            len(self._record["config"]["low"]),
        )
        has_same_features = list(env_backend.features) == self.initial_state.features
        if not has_same_features or len(env_backend.config.low) != config_size:
            raise InputError(f"{self._record['env']} has changed its features or ω. Restore it.")
        return env_backend

    def get_unchanged_config(self, state: StudyState) -> list[float]:
        return state.proposals[-1].config if state.proposals else list(self._record["config"]["default"])

    def resolve_config(self, config: ArrayLike) -> list[float]:
        return Config(**self._record["config"]).resolve_values(config).tolist()

    def get_trial_columns(self, config: Sequence[float]) -> None:
        return None

    def create_trials_destination(self, path: Path, overwrite: bool) -> Destination:
        raise InputError("`out` writes trials, so it needs a study of `candidates`.")

    def draw_config(self, used_features: Sequence[str], axes: Axes, config: Sequence[float]) -> None:
        backend.draw_config(self.load_backend(), axes, config)


class TrialTableSetup(StudySetup):
    """The setup of a study of candidate trials, whose table is stored beside the record."""

    def __init__(self, store: Store, record: dict[str, Any]) -> None:
        super().__init__(store, record)
        self._candidates_file = store.directory / SETUP_NAME / Path(record["candidates"]).name
        self.source_files = [self._candidates_file]

    @staticmethod
    def build_record(
        path: Path, spec: ColumnSpec, trial_count: int, strategy: StrategyName
    ) -> dict[str, Any]:
        """Return the record's fields that describe the candidates in `path`, and the logs of `spec`."""
        if spec.policy == "neural":
            raise InputError(
                "A study of `candidates` picks trials by linear weights, so it has no `policy='neural'`."
            )
        if strategy != "information":
            raise InputError("A study of `candidates` has only the information strategy.")
        trials = load_trials(path, spec)
        return {
            "candidates": "candidates" + "".join(path.suffixes[-2:]),
            "log": {
                "action": to_string_list(spec.action),
                "episode": spec.episode,
                "policy": spec.policy,
                "features": trials.feature_names,
                "categorical": [name for name in trials.feature_names if trials.table[name].is_categorical],
            },
            "encoding": spec.encoding,
            "notes": trials.notes,
            "trials": trial_count,
        }

    @staticmethod
    def copy_candidates(source: Path, destination: Path) -> dict[str, str]:
        """Copy the candidates, and return the record's field that holds their checksum."""
        shutil.copyfile(source, destination)
        return {"candidates_checksum": compute_checksum(destination.read_bytes())}

    def load_backend(self) -> TrialTableBackend:
        return TrialTableBackend(self._trials, self._record["trials"])

    def get_unchanged_config(self, state: StudyState) -> list[float]:
        return []

    def resolve_config(self, config: ArrayLike) -> list[float]:
        raise InputError("`config` needs a study of an environment.")

    def get_trial_columns(self, config: Sequence[float]) -> dict[str, Array]:
        return self._trials.read_saved_rows(np.array(config, int) - 1)

    def create_trials_destination(self, path: Path, overwrite: bool) -> Destination:
        writer.parse_format(path)
        return Destination(
            path,
            "out",
            "an unedited list of this study's trials",
            # The candidates are loaded here, so that damage to them is not reported as an edit to `path`.
            partial(self._is_stored_proposal, self._trials, name=path),
            overwrite,
            inputs=self._store.list_records(),
            sources=self.source_files,
        )

    def draw_config(self, used_features: Sequence[str], axes: Axes, config: Sequence[float]) -> None:
        from polspace.report.figures import plot_selected_trials

        # The two axes are numeric and undetected features, if possible.
        table = self._trials.table
        names = sorted(
            self._trials.feature_names, key=lambda name: (table[name].is_categorical, name in used_features)
        )
        plot_selected_trials(
            axes, {name: table[name].values for name in names[:2]}, np.array(config, int) - 1
        )

    def _is_stored_proposal(self, trials: Trials, file: Path, name: Path) -> bool:
        """Return whether every cell of `file` equals that of a proposal. Users type answers into it."""
        with closing(writer.iter_rows(file, name)) as reader:
            rows = list(islice(reader, self._record["trials"] + 2))
        columns = trials.read_saved_rows(np.arange(trials.table.row_count))
        if rows[:1] != [list(columns)]:
            return False
        cells = np.column_stack(list(columns.values()))
        proposals = self._store.list_proposals()
        return any(cells[np.array(proposal.config, int) - 1].tolist() == rows[1:] for proposal in proposals)

    @cached_property
    def _trials(self) -> Trials:
        file, checksum = self._candidates_file, self._record.get("candidates_checksum")
        with self._store.wrap_read_errors(SETUP_NAME):
            if checksum and compute_checksum(file.read_bytes()) != checksum:
                raise ValueError(f"{file.name} was truncated or edited")
            trials = load_trials(file, ColumnSpec(**self.log_options, encoding=self._record.get("encoding")))
        # Studies of the first release have no checksum, but their proposals contain row numbers.
        last_row = max((max(proposal.config) for proposal in self._store.list_proposals()), default=0)
        with self._store.wrap_read_errors(SETUP_NAME):
            if last_row > trials.table.row_count:
                raise ValueError(
                    f"{file.name} has {trials.table.row_count:,} rows, but row {last_row:,} was proposed"
                )
        return trials
