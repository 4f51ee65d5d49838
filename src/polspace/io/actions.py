"""Classification of action columns as discrete or continuous, and their conversion to action components."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from polspace.data.column_spec import ActionColumns, ColumnSpec
from polspace.data.dataset import ContinuousAction, DiscreteAction
from polspace.errors import InputError, NoEvidenceError, format_argument
from polspace.io.cleaning.cells import to_text
from polspace.io.cleaning.number_parsing import MAX_INTEGER_LABEL_COUNT, to_number
from polspace.io.columns import Column, RowSelection, factorize, format_number_label
from polspace.io.integer_actions import infer_scale
from polspace.io.limits import MAX_ACTIONS
from polspace.io.names import find_closest_name, format_names, format_parameter
from polspace.io.table import Table

_SCREENING_SAMPLE_SIZE = 100


def classify_action(column: Column, spec: ColumnSpec, notes: list[str], inputs: Iterable[Column]) -> Column:
    """Return a copy of an action column that is marked categorical if the action is discrete.

    Args:
        column: The action column.
        spec: The column spec, which may fix the action's type. Otherwise the type is inferred.
        notes: Receives a note that states the inferred type.
        inputs: The candidate columns. They are read only if the action has many distinct integers.

    Raises:
        InputError: The column is malformed, or holds text although `spec` requires numbers.
    """
    if column.invalid_reason:
        raise InputError(f"`action`: {column.name!r} cannot be the action, because {column.invalid_reason}.")
    if spec.action_type == "continuous":
        column = column.convert_to_codes()
    if spec.action_type == "continuous" and column.categories is not None:
        raise InputError(
            f"This `policy` needs numbers, but {column.name!r} holds {format_names(column.categories, 5)}."
        )
    if spec.action_type != "auto" or spec.has_named_actions:
        return replace(column, is_categorical=spec.action_type != "continuous")
    is_discrete, description = _infer_discreteness(column, inputs)
    action_type = "a discrete choice (softmax)" if is_discrete else "continuous (Gaussian)"
    if is_discrete is None:
        hint = (
            " Its numbers may instead be labels, such as item numbers, and a Gaussian policy would then miss "
            f"the inputs that it uses. If so, pass {format_argument('categorical', column.name)}."
        )
    elif column.is_categorical or column.is_boolean or spec.policy == "neural":
        hint = ""
    else:
        hint = " `policy` overrides this."
    notes.append(f"The action {column.name!r} is taken as {action_type}: it holds {description}.{hint}")
    return replace(column, is_categorical=bool(is_discrete))


def _infer_discreteness(column: Column, inputs: Iterable[Column]) -> tuple[bool | None, str]:
    """Return whether the action is discrete (None if ambiguous), and a description of its values."""
    if column.is_categorical or column.is_boolean:
        return True, "true and false" if column.is_boolean else "labels"
    values = column.get_present_values()
    # The first rows identify most continuous actions without a full pass.
    sample = values[:_SCREENING_SAMPLE_SIZE]
    if values.dtype.kind == "f" and ((sample % 1).any() or (values != np.rint(values)).any()):
        is_binary = len(np.unique(sample)) <= 2 and len(factorize(values)[0]) == 2
        return is_binary, "only two values" if is_binary else "fractions"
    if len(values) and int(values.max()) - int(values.min()) < MAX_INTEGER_LABEL_COUNT:
        return True, "only a few whole numbers"
    level_count = len(factorize(values)[0])
    if level_count <= MAX_INTEGER_LABEL_COUNT:
        return True, "only a few whole numbers"
    scale, evidence = infer_scale(column, inputs)
    if scale == "nominal":
        return True, f"{level_count} different whole numbers, and {evidence}"
    description = f"whole numbers, but {level_count} different ones"
    if scale == "quantitative":
        return False, f"{description}, and {evidence}"
    return False if level_count > MAX_ACTIONS else None, description


def resolve_action_columns(
    table: Table, names_by_action: ActionColumns, action: Column, parameter: str, detail: str = ""
) -> dict[str, Column]:
    """Resolve the user's mapping from actions to column names.

    Args:
        table: The table.
        names_by_action: The mapping. The keys 1, 1.0 and "1" all refer to the action 1.
        action: The discrete action.
        parameter: The keyword that received the mapping, for error messages.
        detail: Text that follows `parameter` in messages, such as the name of a per-action feature.

    Returns:
        The columns, keyed by the labels that `action` uses.

    Raises:
        InputError: An action is repeated or misspelled, or a column is unknown.
    """
    labels = [action.format_label(level) for level in factorize(action.get_present_values())[0]]
    reference = format_parameter(parameter, detail)
    columns: dict[str, Column] = {}
    for key, name in names_by_action.items():
        label = _normalize_label(to_text(key), labels, action)
        if label in columns:
            raise InputError(f"{reference} names the action {label!r} twice.")
        columns[label] = table.get_column(name, parameter, detail)
    unmapped_labels = [label for label in labels if label not in columns]
    for label in columns:
        suggestion = None
        if label not in labels and to_number(label) is None:
            suggestion = find_closest_name(label, unmapped_labels, cutoff=0.8)
        # A single unknown label may be an action that was never taken, which gets a note later.
        if suggestion or (len(columns) > 1 and unmapped_labels == labels):
            hint = (
                f"Did you mean {suggestion!r}?" if suggestion else f"The actions are {format_names(labels)}."
            )
            raise InputError(f"{reference}: {action.name!r} has no action {label!r}. {hint}")
    return columns


def _normalize_label(text: str, labels: list[str], action: Column) -> str:
    """Return `text` in the spelling of `labels`, which may differ in number format or letter case."""
    if text in labels:
        return text
    if (number := to_number(text)) is not None:
        if action.label_codes is not None and number in action.label_codes:
            return action.format_label(action.label_codes.tolist().index(number))
        return (
            action.format_label(number)
            if action.is_boolean and number in (0, 1)
            else format_number_label(number)
        )
    matches = [label for label in labels if label.casefold() == text.casefold()]
    return matches[0] if len(matches) == 1 else text


def build_action_components(
    columns: list[Column], rows: RowSelection
) -> list[DiscreteAction | ContinuousAction]:
    """Build a component for each discrete action column, then one for all the continuous columns.

    Raises:
        NoEvidenceError: A column is constant in `rows`.
        InputError: A discrete column has more than `MAX_ACTIONS` labels.
    """
    components: list[DiscreteAction | ContinuousAction] = [
        _build_discrete_action(column, rows) for column in columns if column.is_categorical
    ]
    if continuous_columns := [column for column in columns if not column.is_categorical]:
        matrix = np.array([column.values[rows] for column in continuous_columns], dtype=np.float64)
        for column, values in zip(continuous_columns, matrix, strict=True):
            if not column.is_chunk and values[0] == values[-1] and (values == values[0]).all():
                raise _build_constant_action_error(column.name, column.format_label(values[0]), len(values))
        components.append(ContinuousAction(tuple(column.name for column in continuous_columns), matrix))
    return components


def _build_discrete_action(column: Column, rows: RowSelection) -> DiscreteAction:
    labels, action_index = column.encode_labels(rows)
    if len(labels) == 1:
        row_count = None if column.is_chunk else len(action_index)
        raise _build_constant_action_error(column.name, labels[0], row_count)
    if len(labels) > MAX_ACTIONS:
        raise InputError(
            f"The action {column.name!r} has {len(labels)} different values, and a choice can have at most "
            f"{MAX_ACTIONS}. Merge rare actions or, for a quantity, pass `policy='gaussian'`."
        )
    return DiscreteAction(column.name, labels, action_index)


def _build_constant_action_error(name: str, label: str, row_count: int | None) -> NoEvidenceError:
    return NoEvidenceError(
        f"The action {name!r} is {label} in all {row_count or 'the'} usable rows, so nothing can be seen to "
        "change it. Give rows in which it varies."
    )


def build_untaken_action_notes(
    action: DiscreteAction, per_action_columns: list[Mapping[str, Column]]
) -> list[str]:
    """Return a note on the labels that `per_action_columns` have and `action` never takes, if any exist."""
    untaken_labels = dict.fromkeys(
        label for columns in per_action_columns for label in columns if label not in action.labels
    )
    return (
        [f"Left out actions that were never taken: {format_names(untaken_labels)}."] if untaken_labels else []
    )
