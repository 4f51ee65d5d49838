"""The backend for a table of candidate trials, where a configuration is a selection of rows."""
