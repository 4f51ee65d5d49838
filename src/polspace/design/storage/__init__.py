"""A study on disk: its records, its setup and its copies of logs. docs/studies.md describes the format."""
