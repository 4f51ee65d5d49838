"""Simulated agents, tasks and reference fits that the tests and the benchmarks share."""
