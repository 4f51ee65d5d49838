"""Datasets of decisions as arrays, in memory or in chunks, and the specification of their columns."""
