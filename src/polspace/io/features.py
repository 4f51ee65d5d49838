"""Assigning roles to columns, and grouping the remaining columns into candidate features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from polspace.errors import InputError, format_argument
from polspace.io import names
from polspace.io.actions import resolve_action_columns
from polspace.io.columns import Column
from polspace.io.readers.source import UNNAMED_PREFIX
from polspace.io.table import Table

_INPUT_COMPATIBLE_ROLES = ("episode", "cluster", "order", "available")
"""A column with one of these roles can also be an input, if the user names it explicitly."""


@dataclass(slots=True)
class Candidate:
    """A feature, before rows are dropped and categories are expanded."""

    name: str
    columns: list[Column]
    per_action: list[dict[str, Column]]
    """For each per-action input, the column of each action that has one."""
    is_kept: bool = False
    """Whether `keep` names it, so that it is in every model and is not tested."""
    is_default: bool = False
    """Whether it is a saved column that was selected by default, and that no parameter names."""


def assign_roles(table: Table) -> dict[str, str]:
    """Map each column that is not an input to its role: the first parameter that selects it.

    Raises:
        InputError: A name is unknown, or an action column has a second role.
    """
    spec = table.spec
    selections = {
        "action": spec.action,
        "long": spec.long,
        "by": spec.by,
        "episode": spec.episode,
        "cluster": spec.cluster,
        "order": spec.order,
        "episode_end": spec.episode_end,
    }
    return _add_roles(table, {}, selections)


def assign_per_action_roles(table: Table, column_roles: Mapping[str, str]) -> dict[str, str]:
    """Return `column_roles` with the roles `per_action` and `available` added.

    These are assigned later than in `assign_roles`, since they may name lags and derived columns.
    """
    spec = table.spec
    selections = {
        "per_action": [name for columns in (spec.per_action or {}).values() for name in columns.values()],
        "available": list((spec.available or {}).values()),
    }
    return _add_roles(table, column_roles, selections)


def _add_roles(
    table: Table, column_roles: Mapping[str, str], selections: Mapping[str, object]
) -> dict[str, str]:
    updated_roles = dict(column_roles)
    for parameter, selection in selections.items():
        for name in table.resolve_names(selection, parameter):
            if updated_roles.get(name) == "action":
                raise _create_conflict_error(name, "action", parameter)
            updated_roles.setdefault(name, parameter)
    return updated_roles


def select_candidates(table: Table, column_roles: Mapping[str, str], action: Column) -> list[Candidate]:
    """Select the features that `features`, `keep`, `ignore`, `group` and `per_action` specify.

    Args:
        table: The table, with its lags and derived columns. Notes are appended to it.
        column_roles: The role of each column that is not an input.
        action: The action, whose labels are the keys in `per_action`.

    Returns:
        The candidates, in the order of `features` or else of the table. Any other composite or kept features
        follow.

    Raises:
        InputError: A name is unknown, a column has conflicting roles, or no feature is left to test.
    """
    spec = table.spec
    composites = _build_composite_features(table, column_roles, action)
    group_by_column = {
        column.name: name for name, feature in composites.items() for column in feature.columns
    }
    known_names = table.column_names | dict.fromkeys(composites)
    ignored_names = names.resolve_names(spec.ignore, known_names, "ignore", table.components)
    explicitly_ignored = {name for name, is_explicit in ignored_names.items() if is_explicit}

    def resolve_inputs(selection: object, parameter: str) -> list[str]:
        selected = names.resolve_names(selection, known_names, parameter, table.components)
        for name, is_explicit in selected.items():
            if is_explicit and name in explicitly_ignored:
                raise _create_conflict_error(name, parameter, "ignore")
        input_names = _filter_inputs(selected, column_roles, composites, parameter)
        # An explicit name overrides a pattern in `ignore`.
        return [name for name in input_names if selected[name] or name not in ignored_names]

    kept_names = resolve_inputs(spec.keep, "keep")
    for name in [*composites, *group_by_column]:
        if name in explicitly_ignored and (name in group_by_column or name not in table.column_names):
            is_grouped = name in group_by_column or not composites[name].per_action
            raise _create_conflict_error(name, "group" if is_grouped else "per_action", "ignore")
        if name in kept_names and name not in composites:
            raise _create_conflict_error(name, "group", "keep")
    if spec.features is None:
        specified_names = [*column_roles, *ignored_names, *kept_names, *group_by_column]
        excluded_names = _exclude_post_decision_columns(table, specified_names)
        excluded_names = excluded_names.union(column_roles, ignored_names)
        excluded_names = excluded_names.difference(kept_names, group_by_column)
        selected_names = [name for name in table.column_names if name not in excluded_names]
    else:
        selected_names = resolve_inputs(spec.features, "features")

    candidates = []
    feature_names = [group_by_column.get(name, name) for name in selected_names]
    for name in dict.fromkeys([*feature_names, *composites, *kept_names]):
        candidate = composites.get(name) or Candidate(name, [table[name]], [])
        candidate.is_kept = name in kept_names
        candidate.is_default = (
            spec.features is None
            and not candidate.is_kept
            and name not in composites
            and table.is_saved(name)
        )
        candidates.append(candidate)
    for name in composites:
        is_selected_column = name in selected_names and name in table.column_names
        if is_selected_column and name not in group_by_column and name not in column_roles:
            raise InputError(
                f"A feature and a column are both named {name!r}. Rename the feature, or pass "
                f"{format_argument('ignore', name)}."
            )
    if all(candidate.is_kept for candidate in candidates):
        raise InputError(
            "No column is left to test. Name some in `features`, or add earlier rows with `lag`."
        )
    return candidates


def _build_composite_features(
    table: Table, column_roles: Mapping[str, str], action: Column
) -> dict[str, Candidate]:
    """Build the features that `per_action` and `group` define from several columns, keyed by name."""
    spec = table.spec
    composites = {}
    for key, action_columns in (spec.per_action or {}).items():
        name = str(key)
        columns = resolve_action_columns(table, action_columns, action, "per_action", name)
        for column in columns.values():
            if column.categories or column.invalid_reason:
                raise InputError(
                    f"`per_action` {name}: column {column.name!r} must hold one number in each row."
                )
        composites[name] = Candidate(name, [], [columns])
    group_by_column: dict[str, str] = {}
    for key, selection in (spec.group or {}).items():
        name = str(key)
        member_names = _filter_inputs(
            table.resolve_names(selection, "group", name), column_roles, (), "group", name
        )
        if not member_names:
            raise InputError(f"`group` {name} has no columns.")
        if name in composites:
            raise InputError(f"`group` and `per_action` both define {name!r}. Rename one.")
        for member_name in member_names:
            first_group = group_by_column.setdefault(member_name, name)
            if first_group != name:
                raise _create_conflict_error(
                    member_name, "group", "group", first_detail=first_group, second_detail=name
                )
        composites[name] = Candidate(name, [table[member_name] for member_name in member_names], [])
    return composites


def _filter_inputs(
    selected: Mapping[str, bool],
    column_roles: Mapping[str, str],
    composite_names: Collection[str],
    parameter: str,
    detail: str = "",
) -> list[str]:
    """Return the names that `parameter` selected, without a pattern's matches that have another role.

    Raises:
        InputError: An explicitly named column has a role that an input cannot have.
    """
    for name, is_explicit in selected.items():
        has_conflict = name in column_roles and column_roles[name] not in _INPUT_COMPATIBLE_ROLES
        if is_explicit and has_conflict and name not in composite_names:
            raise _create_conflict_error(name, column_roles[name], parameter, second_detail=detail)
    return [name for name, is_explicit in selected.items() if is_explicit or name not in column_roles]


def _exclude_post_decision_columns(table: Table, specified_names: Collection[str]) -> set[str]:
    """Return the columns that their names exclude by default, and note those not in `specified_names`."""
    if table.matrix is not None:
        return set()
    post_decision_names = table.find_post_decision_columns()
    excluded_names = [
        component
        for name in table.saved_names
        if name in post_decision_names
        for component in table.components.get(name, [name])
    ]
    # An unnamed last column only results from a trailing delimiter on each line, and needs no note.
    reported_names = [
        name
        for name in excluded_names
        if name not in specified_names
        and not (name.startswith(UNNAMED_PREFIX) and name == table.saved_names[-1])
    ]
    if reported_names:
        table.notes.append(
            "Left out, since such columns usually follow the decision or only count rows: "
            f"{names.format_names(reported_names, 30)}. To put one back, name it in `features` ('*' takes "
            "every column)."
        )
    return set(excluded_names)


def _create_conflict_error(
    name: str, first_parameter: str, second_parameter: str, *, first_detail: str = "", second_detail: str = ""
) -> InputError:
    message = (
        f"Column {name!r} has two roles, {names.format_parameter(first_parameter, first_detail)} and "
        f"{names.format_parameter(second_parameter, second_detail)}. Remove it from one."
    )
    if first_parameter == "action":
        message += f" For its earlier values, pass {format_argument('lag', {name: 1})}."
    return InputError(message)
