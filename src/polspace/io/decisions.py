"""The columns of a table grouped by role: the intermediate form between a `Table` and a `Dataset`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from polspace.data.dataset import BoolArray, Feature, IndexArray
from polspace.io.columns import Array, Column
from polspace.io.episodes import Timeline
from polspace.io.features import Candidate

type ColumnKey = tuple[str, ...]
"""Identifies a column. The first item is its role: "action", "available", "input" or "per action". The last
item is its name."""


@dataclass(frozen=True)
class DecisionColumns:
    """Columns grouped by role. Each has one value per decision, in table order, before any filtering."""

    timeline: Timeline
    actions: list[Column]
    availability: dict[str, Column]
    """For each action label that has one, a column that is 1 where the action is available."""
    candidates: Sequence[Candidate | Feature]
    """Screening replaces an untestable candidate with a `Feature` that records the reason."""
    has_constant: bool
    notes: list[str]
    matrix: Array | None
    """The user's array, shape (column_count, row_count). It is reused as the inputs if it needs no change."""
    is_long_format: bool = False
    added_columns: frozenset[str] = frozenset()
    """The names of the lags and derived columns."""
    lag_source_mask: BoolArray | None = None
    """With `lag_over='kept'`, the decisions that lags read."""
    table_rows: IndexArray | None = None
    """For a long-format table, the first row of each decision."""

    def get_testable_candidates(self) -> list[Candidate]:
        """Return the candidates that screening has not marked untestable."""
        return [candidate for candidate in self.candidates if isinstance(candidate, Candidate)]

    def get_columns(self) -> dict[ColumnKey, Column]:
        """Return the action, availability and input columns, in that order."""
        columns: dict[ColumnKey, Column] = {}
        self.map_columns(columns.setdefault)
        return columns

    def map_columns(self, transform: Callable[[ColumnKey, Column], Column]) -> DecisionColumns:
        """Return a copy in which `transform(key, column)` replaces each column of `get_columns`."""

        def map_per_action(columns: Mapping[str, Column], *key_prefix: str) -> dict[str, Column]:
            return {
                label: transform((*key_prefix, label, column.name), column)
                for label, column in columns.items()
            }

        def map_candidate(candidate: Candidate) -> Candidate:
            columns = [transform(("input", column.name), column) for column in candidate.columns]
            per_action = [
                map_per_action(columns_by_label, "per action", candidate.name)
                for columns_by_label in candidate.per_action
            ]
            return replace(candidate, columns=columns, per_action=per_action)

        return replace(
            self,
            actions=[transform(("action", column.name), column) for column in self.actions],
            availability=map_per_action(self.availability, "available"),
            candidates=[
                map_candidate(candidate) if isinstance(candidate, Candidate) else candidate
                for candidate in self.candidates
            ],
        )
