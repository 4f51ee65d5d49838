"""Duplicate detection between logs, so that no decision counts as evidence twice."""
