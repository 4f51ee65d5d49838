"""Resolving a policy space that is specified by feature names or by an earlier result."""

import json
import os
from pathlib import Path

from polspace.data.column_spec import Names
from polspace.errors import InputError
from polspace.results import Identification

type ResultSource = Identification | str | os.PathLike[str]
"""A result, or the path of its JSON document."""


def resolve_policy_space(uses: Names | None, result: ResultSource | None) -> Names | None:
    """Return `uses`, or the features that `result` identified, or None if both arguments are None.

    Raises:
        InputError: Both arguments are set, or `result` is unreadable or is not the result for one agent.
    """
    if result is None:
        return uses
    if uses is not None:
        raise InputError("Pass `uses` or `result`, not both.")
    try:
        if isinstance(result, str | os.PathLike):
            document = json.loads(Path(result).expanduser().read_bytes())
        else:
            document = result.to_dict()
        # Prefer a minimal set: `used` omits all of a group of aliased features, but the agent needs one.
        return [str(name) for name in (document["sets"] or [document["used"]])[0]]
    except OSError as error:
        raise InputError(f"`result`: cannot read {result}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            "`result` needs the result for one agent, or its JSON, from `identify`, `probe` or "
            "`study status`."
        ) from error
