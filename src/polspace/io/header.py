"""The column names of the sources, and the selection of columns before any row is read."""

from collections.abc import Sequence
from dataclasses import replace

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.io import names
from polspace.io.leakage import find_post_decision_columns, is_row_counter_name
from polspace.io.readers.source import Source


class Header:
    """The combined header of `sources`, with the `spec` that assigns roles to its columns."""

    def __init__(self, sources: list[Source], spec: ColumnSpec) -> None:
        self.sources = sources
        self.spec = spec
        self.saved_names = list(dict.fromkeys(name for source in sources for name in source.header))
        """The names of the columns that any source has, as they were saved."""
        self.matrix = sources[0].matrix
        """(column_count, row_count) if the source is one array, and otherwise None."""

    def get_shared_columns(self) -> list[str]:
        """Return the saved columns that every source has."""
        shared_names = set(self.saved_names).intersection(*(source.header for source in self.sources))
        return [name for name in self.saved_names if name in shared_names]

    def find_post_decision_columns(self) -> set[str]:
        """Return the saved columns that the agent cannot have observed before it acted."""
        return find_post_decision_columns(self.saved_names).union(self.sources[0].action_columns)

    def get_excluded_outcomes(self) -> list[str]:
        """Return the columns of all sources that only their names exclude from the default candidates."""
        spec = self.spec
        # A lagged column has no role in its own row.
        assigned_names = self.match_columns([replace(spec, lag=None).list_required_patterns(), spec.ignore])
        excluded_names = self.find_post_decision_columns() - assigned_names
        return [
            name
            for name in self.get_shared_columns()
            if name in excluded_names and not is_row_counter_name(name)
        ]

    def match_columns(self, selections: Sequence[object]) -> set[str]:
        """Return the saved columns that any of `selections` names or matches.

        Unlike `Table.resolve_names`, this works before vectors are split, and it skips unknown names.
        """
        patterns = [
            pattern
            for selection in selections
            for item in to_string_list(selection)
            for pattern in names.split_names(item, self.saved_names if "," in item else ())
        ]
        known_names, components = dict.fromkeys(self.saved_names), self.sources[0].vector_columns
        return {
            name
            for pattern in patterns
            for name in components.get(pattern) or names.match_pattern(pattern, known_names)
        }

    def find_required_columns(self) -> list[str]:
        """Return the saved columns to read: all that the spec may refer to, and possibly a few more."""
        if self.matrix is not None:
            return self.saved_names
        spec = self.spec
        required_names = self.match_columns([spec.list_required_patterns()])
        if spec.features is None:
            required_names |= (
                set(self.saved_names) - self.match_columns([spec.ignore]) - self.find_post_decision_columns()
            )
        # `pos` may hold the vectors that `pos_0` or `pos_*` refers to.
        pattern_text = ",".join(
            [*spec.list_required_patterns(), *to_string_list(spec.ignore), *to_string_list(spec.categorical)]
        )
        expression_text = " ".join(spec.list_expressions()).casefold()
        required_names |= {
            name
            for name in self.get_shared_columns()
            if f"{name}_" in pattern_text or name.casefold() in expression_text
        }
        return [name for name in self.saved_names if name in required_names] or self.saved_names[:1]
