"""Autocorrelated noise."""

from scipy.signal import lfilter


def sample_ar1(rng, autocorrelation, shape):
    """Sample an AR(1) process along the last axis. It starts from 0, and its variance converges to 1."""
    return lfilter([(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], rng.normal(size=shape))
