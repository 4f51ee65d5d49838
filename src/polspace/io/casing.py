"""Conversion of column names to snake case, for matching against patterns of conventional names."""

import re


def to_snake_case(name: str) -> str:
    """Convert `itemId`, `Item ID` or `item (id)` to `item_id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s(-]+", "_", name).lower().rstrip(")")
