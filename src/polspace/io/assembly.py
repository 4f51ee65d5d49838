"""Assembly of a `Dataset` from prepared columns. Every model is fitted to the same complete rows."""

from dataclasses import replace

import numpy as np

from polspace.data.dataset import BoolArray, Dataset, DiscreteAction, FloatArray, IndexArray
from polspace.errors import InputError
from polspace.io.actions import build_action_components, build_untaken_action_notes
from polspace.io.cleaning.label_normalization import describe_spelling_variants
from polspace.io.columns import Array, Column, RowSelection, compute_group_indices
from polspace.io.decisions import DecisionColumns
from polspace.io.encoding import Encoder, get_per_action_names, validate_encoded_size
from polspace.io.features import Candidate
from polspace.io.missing_values import MissingValueSummary, select_complete_rows
from polspace.io.readers.in_memory import create_array_names
from polspace.io.screening import screen_candidate


def assemble_dataset(decisions: DecisionColumns, rows: RowSelection) -> Dataset:
    """Screen the candidates, drop the incomplete rows and encode the rest.

    Args:
        decisions: The prepared columns.
        rows: The decisions of one agent, in time order.

    Raises:
        InputError: No row is complete, or `encode_dataset` rejects the complete rows.
    """
    decisions = screen_candidates(decisions, rows)
    rows, missing_summary = select_complete_rows(decisions, rows)
    missing_summary.validate_rows_remain()
    return encode_dataset(decisions, rows, missing_summary)


def screen_candidates(decisions: DecisionColumns, rows: RowSelection) -> DecisionColumns:
    """Return a copy of `decisions` with `screen_candidate` applied to each candidate in `rows`."""
    notes = list(decisions.notes)
    screened = [
        screen_candidate(candidate, rows, notes) if isinstance(candidate, Candidate) else candidate
        for candidate in decisions.candidates
    ]
    return replace(decisions, candidates=[candidate for candidate in screened if candidate], notes=notes)


def encode_dataset(
    decisions: DecisionColumns, rows: RowSelection, missing_summary: MissingValueSummary
) -> Dataset:
    """Encode the actions and the candidates as numeric arrays.

    Args:
        decisions: The prepared columns, after `screen_candidates`.
        rows: Complete rows, in time order.
        missing_summary: The incomplete rows that were dropped, which the dataset reports.

    Raises:
        NoEvidenceError: An action is constant in `rows`.
        InputError: No candidate remains, or the actions or the encoded inputs exceed a size limit.
    """
    notes = decisions.notes + missing_summary.build_notes()
    candidates = decisions.get_testable_candidates()
    components = build_action_components(decisions.actions, rows)
    for component in components:
        if isinstance(component, DiscreteAction):
            notes += describe_spelling_variants(component.name, component.labels)
    action = components[0] if isinstance(components[0], DiscreteAction) else None
    if action is not None and decisions.availability:
        mask_names = get_per_action_names(decisions.availability, action.labels, decisions.is_long_format)
        mask = _build_availability_mask(decisions.availability, action, rows)
        action = replace(action, availability_mask=mask, mask_columns=tuple(mask_names))
    validate_encoded_size(candidates, rows, len(action.labels) if action else 1)
    encoder = Encoder(rows, decisions.has_constant, notes, decisions.is_long_format)
    features = [
        encoder.add_candidate(candidate, action) if isinstance(candidate, Candidate) else candidate
        for candidate in decisions.candidates
    ]
    if not features:
        raise InputError("No column is left to test: every candidate is empty.")
    if action is not None:
        if encoder.per_action_values:
            action = replace(action, values=np.array(encoder.per_action_values))
        components[0] = action
        per_action = [columns for candidate in candidates for columns in candidate.per_action]
        notes += build_untaken_action_notes(action, [decisions.availability, *per_action])

    timeline = decisions.timeline
    episode = _renumber_groups(timeline.episode, rows)
    stored_values, column_indices = _build_input_storage(encoder, decisions.matrix, len(episode))
    return Dataset(
        stored_inputs=stored_values,
        stored_column_indices=column_indices,
        columns=tuple(encoder.column_names),
        features=tuple(features),
        actions=tuple(components),
        episode=episode,
        cluster=episode if timeline.cluster is None else _renumber_groups(timeline.cluster, rows),
        has_constant=decisions.has_constant,
        dropped_row_count=missing_summary.dropped_count,
        dropped_counts_by_column=dict(missing_summary.missing_counts),
        notes=tuple(notes),
        action_order=tuple(column.name for column in decisions.actions),
        sources=(*encoder.sources, *encoder.per_action_sources),
    )


def _build_availability_mask(
    availability: dict[str, Column], action: DiscreteAction, rows: RowSelection
) -> BoolArray | None:
    """Return shape (label_count, row_count), or None if every action is available in the entire log."""
    mask = np.ones((len(action.labels), len(action.action_index)), dtype=bool)
    for index, label in enumerate(action.labels):
        if label in availability:
            mask[index] = availability[label].values[rows] == 1
    is_chunk = any(column.is_chunk for column in availability.values())
    return None if mask.all() and not is_chunk else mask


def _renumber_groups(groups: IndexArray, rows: RowSelection) -> IndexArray:
    return groups if isinstance(rows, slice) else compute_group_indices(groups[rows])


def _build_input_storage(
    encoder: Encoder, matrix: Array | None, row_count: int
) -> tuple[FloatArray, IndexArray | None]:
    """Return `encoder.build_storage`, or the user's `matrix` without a copy if the two would be equal."""
    if (
        matrix is not None
        and matrix.dtype.kind in "fiub"
        and isinstance(encoder.rows, slice)
        and encoder.column_names == create_array_names(len(matrix))
    ):
        return matrix.astype(np.float64, copy=False), None
    return encoder.build_storage(row_count)
