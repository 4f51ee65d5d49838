"""The column specification: the parameters that assign roles to a table's columns, and their types."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from polspace.errors import InputError, format_argument

type Data = Any
"""A path or a list of paths; a pandas, Polars or Arrow table; a dict of columns; or a 2-D NumPy array."""
type Names = str | Sequence[str]
"""Column names or `*` patterns. A string may list several, with commas."""
type NamesOrValues = Names | ArrayLike
"""Names or, with an in-memory table, an array with one value for each row."""
type Expressions = str | Sequence[str]
type ActionColumns = Mapping[Any, str]
"""For each action, as it is written in the table, a column."""
type Code = str | float
type ColumnCodes = Mapping[str, Code | Sequence[Code]]
type Missing = Code | ColumnCodes | Sequence[Code | ColumnCodes]
"""Missing-value codes: for all columns, `[-1]`; for some, `{"choice": [-1]}`; or a list that mixes both."""
Policy = Literal["auto", "softmax", "gaussian", "neural"]

ActionType = Literal["auto", "discrete", "continuous"]
_ACTION_TYPES: dict[str, ActionType] = {"softmax": "discrete", "gaussian": "continuous"}

LagOver = Literal["all", "kept"]
MAX_LAG = 1000

_MAPPING_EXAMPLES = {
    "derive": '{"name": "a * b"}',
    "group": '{"name": ["a", "b"]}',
    "lag": '{"choice": 2}',
    "per_action": '{"price": {"bus": "bus_price"}}',
    "available": '{"bus": "bus_runs"}',
}


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """The keywords of `polspace.identify` that describe the table. Its docstring documents each of them.

    Raises:
        InputError: A value has the wrong type or range, or two parameters are incompatible.
    """

    action: NamesOrValues | None = None
    episode: NamesOrValues | None = None
    episode_end: NamesOrValues | None = None
    order: NamesOrValues | None = None
    missing: Missing | None = None
    long: Names | None = None
    cluster: NamesOrValues | None = None
    features: Names | None = None
    ignore: Names | None = None
    where: Expressions | None = None
    derive: Mapping[str, str] | None = None
    keep: Names | None = None
    constant: bool = True
    group: Mapping[str, Names] | None = None
    categorical: Names | None = None
    lag: Mapping[str, int] | None = None
    lag_over: LagOver | None = None
    per_action: Mapping[str, ActionColumns] | None = None
    available: ActionColumns | None = None
    by: NamesOrValues | None = None
    policy: Policy = "auto"
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.policy not in get_args(Policy):
            raise InputError(f"`policy` must be auto, softmax, gaussian or neural, not {self.policy!r}.")
        if self.lag_over not in (None, *get_args(LagOver)):
            raise InputError(f"`lag_over` must be 'all' or 'kept', not {self.lag_over!r}.")
        for parameter, example in _MAPPING_EXAMPLES.items():
            if not isinstance(getattr(self, parameter), Mapping | None):
                raise InputError(f"`{parameter}` must be a dict, such as {example}.")
        if not all(isinstance(columns, Mapping) for columns in (self.per_action or {}).values()):
            raise InputError(
                f"`per_action` must be a dict of dicts, such as {_MAPPING_EXAMPLES['per_action']}."
            )
        for name, lag in (self.lag or {}).items():
            if not isinstance(lag, Integral) or not 1 <= lag <= MAX_LAG:
                argument = format_argument("lag", {name: lag})
                raise InputError(f"{argument}: the lag must be a whole number from 1 to {MAX_LAG}.")
        if self.long is not None and (self.per_action or self.available):
            raise InputError(
                "`long` needs no `per_action` or `available`: a column that differs between alternatives is "
                "a per-action feature, and `where` removes unavailable alternatives."
            )
        if self.action_type == "continuous" and self.has_named_actions:
            raise InputError(
                "`long`, `per_action` and `available` need a discrete action, not `policy='gaussian'`."
            )

    @property
    def action_type(self) -> ActionType:
        """The action type that `policy` implies. The model that `policy` selects is an inference setting."""
        return _ACTION_TYPES.get(self.policy, "auto")

    @property
    def has_named_actions(self) -> bool:
        """Whether a parameter treats the action as one choice among named alternatives."""
        return self.long is not None or bool(self.per_action or self.available)

    def list_expressions(self) -> list[str]:
        """Return the SQL expressions in `where` and `derive`."""
        return [*to_string_list(self.where), *map(str, (self.derive or {}).values())]

    def list_per_action_columns(self) -> list[str]:
        """Return the column names in `per_action` and `available`."""
        mappings = [*(self.per_action or {}).values(), self.available or {}]
        return [str(name) for mapping in mappings for name in mapping.values()]

    def list_required_patterns(self) -> list[str]:
        """Return the names and patterns of the columns whose values a parameter requires."""
        selections: list[object] = [
            self.action,
            self.episode,
            self.episode_end,
            self.order,
            self.long,
            self.cluster,
            self.by,
            self.features,
            self.keep,
            list(self.lag or {}),
            *(self.group or {}).values(),
        ]
        return [
            name for selection in selections for name in to_string_list(selection)
        ] + self.list_per_action_columns()

    def iter_missing_codes(self) -> Iterator[tuple[str | None, str]]:
        """Yield `(selection, code)` for each missing-value code. The selection None means all columns."""
        items = [self.missing] if isinstance(self.missing, Mapping) else _to_iterable(self.missing)
        for item in items:
            if isinstance(item, Mapping):
                yield from (
                    (selection, code) for selection, codes in item.items() for code in to_string_list(codes)
                )
            else:
                yield None, str(item)


def to_string_list(value: object) -> list[str]:
    """Convert None, one item or an iterable of items to a list of strings."""
    return [str(item) for item in _to_iterable(value)]


def _to_iterable(value: object) -> Iterable[object]:
    if value is None:
        return ()
    return value if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
