"""Detecting columns of JSON objects. They are not split into fields, so the user is told how to do that."""

import json

from polspace.errors import format_argument
from polspace.io.names import format_names, quote_identifier


def describe_json_objects(name: str, texts: list[str]) -> str | None:
    """If the distinct cells `texts` are JSON objects, return a clause that says how to use their fields."""
    sample = list(filter(None, texts[:10]))
    if not sample or not all(text.startswith("{") and text.endswith("}") for text in sample):
        return None
    try:
        record = json.loads(max(sample, key=len))
    except ValueError, RecursionError:
        if all(text.startswith("{'") and "': " in text for text in sample):
            return "its cells are Python dicts. Save each field as a column"
        return None
    if not record:
        return None
    key = next(iter(record))
    quoted_name = quote_identifier(name)
    if type(record[key]) in (int, float):
        expression = f"({quoted_name}::JSON).{quote_identifier(key)}::DOUBLE"
    else:
        expression = f"{quoted_name} ->> '{key.replace("'", "''")}'"
    return (
        f"its cells are JSON objects, with the fields {format_names(record, 5)}. Save each field as a "
        f"column, or extract it, as in {format_argument('derive', {key: expression})}"
    )
