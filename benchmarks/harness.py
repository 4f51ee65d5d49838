"""Shared code of the benchmarks: options, seeds, workers, confidence intervals and Markdown tables."""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.stats import binomtest
from threadpoolctl import threadpool_limits

ALPHA = 0.05
"""The default significance level of `polspace.identify`."""


def create_parser(description, default_run_count=None):
    """Return a parser with `--seed`, and with `--runs` if `default_run_count` is passed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if default_run_count:
        parser.add_argument("--runs", type=int, default=default_run_count)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def get_run_seeds(args):
    """Return a seed (base_seed, run_index) for each run."""
    return [(args.seed, run_index) for run_index in range(args.runs)]


def create_executor():
    """Return a process pool whose workers each use one BLAS thread."""
    return ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,))


def compute_rate_interval(outcomes):
    """Return the Clopper–Pearson 95% interval for the mean of the boolean `outcomes`."""
    return binomtest(int(np.sum(outcomes)), len(outcomes)).proportion_ci()


def is_rate_above_alpha(false_positives):
    """Return whether the whole 95% interval of the false positive rate is above `ALPHA`."""
    return compute_rate_interval(false_positives).low > ALPHA


def format_rate(outcomes):
    """Format the mean of the boolean `outcomes` as a percentage with its 95% interval."""
    low, high = compute_rate_interval(outcomes)
    return f"{100 * np.mean(outcomes):.1f} ({100 * low:.1f}–{100 * high:.1f})"


def format_percentage(outcomes):
    """Format the mean of the boolean `outcomes` as a whole percentage."""
    return f"{100 * np.mean(outcomes):.0f}"


def format_label(name, has_failed):
    return f"{name} (FAILED)" if has_failed else name


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))
