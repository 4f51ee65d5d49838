"""JSON records that each hold a batch of decisions as parallel lists, as RLlib's SampleBatch does."""

from collections.abc import Sequence

from polspace.data.column_spec import ColumnSpec, to_string_list
from polspace.errors import InputError
from polspace.io import names, sql
from polspace.io.readers.relations import Field, flatten_structs, get_fields

_SAMPLE_SIZE = 100
_EPISODE_NAMES = frozenset(["eps_id", "episode", "episode_id"])
_END_FLAG_NAMES = frozenset(["done", "dones", "terminated", "terminateds", "terminals"])
_MAX_AGENT_COUNT = 20
"""Up to this many end flags in a record may be those of the agents in one step."""


def flatten_batches(
    name: str, relation: str, fields: Sequence[Field], column_spec: ColumnSpec
) -> tuple[str, list[Field]] | None:
    """Convert a relation with a row for each batch to one with a row for each decision.

    Equal list lengths do not show a batch, since an observation and an action may be vectors of one size.
    The records must have the type `SampleBatch`; or the action must be a list, and the lists must vary in
    length together, or include the episode or many end flags.

    Args:
        name: The file's name, for messages.
        relation: A SQL table expression.
        fields: Its columns, with structs flattened.
        column_spec: Names the action and the episode.

    Returns:
        The new relation and its fields, in which a scalar is repeated for its batch; or None if the records
        are not batches.

    Raises:
        InputError: The lists of a batch differ in length.
    """
    list_fields = [field for field in fields if field.sql_type.id == "list"]
    list_names = {field.name.casefold() for field in list_fields}
    type_field = next((field for field in fields if field.name == "type"), None)
    has_list_action = bool(list_names & _get_folded_names(column_spec.action))
    if len(list_fields) < 2 or not (has_list_action or type_field):
        return None

    lengths = f"[{', '.join(f'len({field.expression})' for field in list_fields)}]"
    record_type = f"CAST({sql.cast_for_numpy(*type_field[1:])} AS VARCHAR)" if type_field else "''"
    summary = f"""SELECT bool_and(list_min(lengths) = list_max(lengths)), min(list_max(lengths)),
        max(list_max(lengths)), bool_and(record_type = 'SampleBatch')
        FROM (SELECT {lengths} AS lengths, {record_type} AS record_type FROM {relation}"""
    with sql.open_connection(allow_files=True) as connection:
        [(is_aligned, min_length, max_length, is_sample_batch)] = connection.execute(
            f"{summary} LIMIT {_SAMPLE_SIZE})"
        ).fetchall()
        episode_names = _EPISODE_NAMES | _get_folded_names(column_spec.episode)
        has_step_lists = is_aligned and (
            min_length < max_length
            or list_names & episode_names
            or (list_names & _END_FLAG_NAMES and max_length > _MAX_AGENT_COUNT)
        )
        if not (is_sample_batch or (has_list_action and has_step_lists)):
            return None
        [(is_aligned, *_)] = connection.execute(f"{summary})").fetchall()
    if not is_aligned:
        raise InputError(
            f"{name}: each record is a batch of decisions, but in some its lists differ in length "
            f"({names.format_names([field.name for field in list_fields])}). Save one item for each decision "
            "in each list."
        )

    output_fields = [field for field in fields if not (is_sample_batch and field is type_field)]
    columns = ", ".join(
        f"{'unnest' if field.sql_type.id == 'list' else ''}({field.expression}) AS c{index}"
        for index, field in enumerate(output_fields)
    )
    unnested = f"(SELECT {columns} FROM {relation})"
    renamed = [
        new._replace(name=old.name) for new, old in zip(get_fields(unnested), output_fields, strict=True)
    ]
    return unnested, list(flatten_structs(renamed))


def _get_folded_names(option_value: object) -> set[str]:
    return {name.casefold() for item in to_string_list(option_value) for name in names.split_names(item, ())}
