"""Parsing of text cells: numbers, datetimes, labels, vectors, and header and footer rows."""
