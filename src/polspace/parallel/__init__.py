"""Threads within a fit, and processes or a cluster for independent jobs."""
