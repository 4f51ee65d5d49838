"""The default test: a cluster-robust likelihood-ratio test, followed by an adjustment for nuisance terms.

A feature's p-value is the larger of the two steps' p-values (docs/method.md). If the linear model is
misspecified, or the user asks for a network, `neural` tests the features instead (docs/networks.md).

Only `DefaultTest` may be imported from outside this package.
"""

from polspace.inference.default_test.runner import DefaultTest

__all__ = ["DefaultTest"]
