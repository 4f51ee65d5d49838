"""Hypothesis tests on fitted policies, and the rules that turn their p-values into verdicts.

This package does not depend on files or environments.
"""
