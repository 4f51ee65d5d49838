"""The presentation of results as text, HTML and figures, from a result's JSON document and its plot data."""
