"""The time and peak memory of each operation, in the library and the command, compared with the fastest peer.

    pip install ".[dev,peers]"
    python -m benchmarks.speed [TABLE ...] [--only TEXT] [--sizes small large huge] [--seed 0]

The tables are identify, features, start, scale and products. Huge is ten times large. Every measurement uses
all the cores.

"Wilks" is `--test wilks`, which computes the same as the peers in refits.py: each feature's likelihood-ratio
statistic. Each peer's solver gets the loosest tolerance that matches polspace's statistics to 1e-4, and the
fastest peer is the baseline. For the command, the baseline includes its import and a pandas read.
"""

import contextlib
import multiprocessing
import os
import pickle
import resource
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from statistics import median_low
from unittest import mock

import numpy as np

import polspace
from benchmarks import refits
from benchmarks.harness import (
    create_parser,
    print_header,
    print_row,
)
from benchmarks.timing import (
    SINGLE_RUN,
    format_duration,
    measure_command,
    measure_function,
    measure_import,
    measure_library_call,
)
from benchmarks.workloads import WORKLOADS, Workload, read_parquet_columns, write_batched_parquet, write_table
from polspace.models.multinomial_likelihood import SoftmaxLikelihood
from tests.support.seeds import derive_seed

SIZES = ("small", "large", "huge")
STATSMODELS_TIMEOUT_SECONDS = 40
STARTUP_REPEAT_COUNT = 11
MEMORY_LIMIT_BYTES = 2 * 10**9
PEER_TABLE_PATH = "peer.pickle"


def _call_with_table(function, workload, *arguments):
    with open(PEER_TABLE_PATH, "rb") as file:
        return function(workload, pickle.load(file), *arguments)


def run_in_worker(timeout, function, workload, *arguments):
    """Return `function(workload, table, *arguments)` from a new process, or None after `timeout` seconds."""
    with multiprocessing.Pool(1) as pool, contextlib.suppress(multiprocessing.TimeoutError):
        return pool.apply_async(_call_with_table, (function, workload, *arguments)).get(timeout)


def find_fastest_peer(workload, result, candidates):
    """Return the seconds, the peer and the tolerance of the fastest of the (peer, tolerances) `candidates`.

    Each must reproduce the statistics of two features in polspace's `result`.
    """
    statistics = {feature["name"]: feature["statistic"] for feature in result["features"]}
    # An odd index selects an unused feature, and index 0 a used one.
    checked_names = workload.feature_names[:: workload.feature_count // 2 | 1][:2]
    expected_statistics = {name: statistics[name] for name in checked_names}
    fit_count = workload.feature_count + 1 if workload.is_nonlinear else result["fits"]
    best_seconds, best_peer, best_tolerance, timeout = np.inf, None, None, None
    for peer, tolerances in candidates:
        start_time = time.perf_counter()
        outcome = run_in_worker(
            timeout,
            refits.measure_peer,
            workload,
            peer,
            expected_statistics,
            fit_count,
            tolerances,
            best_seconds,
        )
        if outcome:
            (best_seconds, best_tolerance), best_peer = outcome, peer
            timeout = 1.5 * (time.perf_counter() - start_time) + 3
    return best_seconds, best_peer, best_tolerance


@cache
def measure_peer_import(library):
    return measure_import(f"pandas, {refits.IMPORT_PATHS.get(library, library)}").seconds


def format_speedup(speedup):
    """Format a ratio of times, in bold if it is below 2."""
    return f"**{speedup:.1f}**" if speedup < 2 else f"{speedup:,.{int(speedup < 10)}f}"


def report_identify_times(args):
    print_header(
        *("log", "decisions", "Wilks", "× peer", "default", "in statsmodels fits"),
        *("command: Wilks", "× peer", "command: default", "fastest peer"),
    )
    for workload in (workload for workload in WORKLOADS if args.only in workload.name):
        candidates = [(peer, refits.TOLERANCES) for peer in refits.list_peers(workload)]
        for size, row_count in zip(SIZES, workload.row_counts, strict=True):
            if size in args.sizes:
                rng = np.random.default_rng(derive_seed(workload.name, [args.seed]))
                peer, max_tolerance = report_workload(
                    workload, workload.generate_table(row_count, rng), candidates
                )
                if size == "large":
                    tolerances = [tolerance for tolerance in refits.TOLERANCES if tolerance <= max_tolerance]
                    candidates = [(peer, tolerances)]


def report_workload(workload, table, candidates):
    """Print one row of the identify table, and return the fastest peer and its tolerance."""
    row_count, keywords = len(table["action"]), workload.keywords
    write_table(table, path := Path(f"log.{workload.suffix}"))
    source = table if workload.suffix == "parquet" else path

    def measure_identify(keywords):
        return measure_library_call("identify", source, **keywords), measure_command(
            "identify", path, **keywords
        )

    if workload.is_nonlinear:
        # Wilks's theorem does not hold for a network, so the peer is compared with the default test.
        wilks_call, wilks_command = default_call, default_command = measure_identify(keywords)
    else:
        wilks_call, wilks_command = measure_identify(keywords | {"test": "wilks"})
        default_call, default_command = measure_identify(keywords)

    # The peer fits only the first subject, and its time is multiplied by the number of subjects.
    result, subject_count, peer_process_count = wilks_call.result, 1, 1
    if workload.rows_per_subject:
        result, subject_count = result["results"]["0"], row_count // workload.rows_per_subject
        # The command processes subjects in parallel, as a peer's user could.
        peer_process_count = os.process_cpu_count()
    with open(PEER_TABLE_PATH, "wb") as file:
        first_subject = {name: column[: workload.rows_per_subject] for name, column in table.items()}
        pickle.dump(first_subject, file, protocol=5)
    subject_seconds, peer, tolerance = find_fastest_peer(workload, result, candidates)
    peer_seconds, read_seconds = subject_seconds * subject_count, refits.measure_pandas_read(path)
    peer_call_seconds = peer_seconds if source is table else peer_seconds + read_seconds
    peer_command_seconds = (
        measure_peer_import(peer.library) + read_seconds + peer_seconds / peer_process_count
    )

    relative_times = ""
    if row_count >= 100_000 and source is table and not (workload.is_per_action or workload.options):
        fit_seconds = run_in_worker(STATSMODELS_TIMEOUT_SECONDS, refits.measure_statsmodels_fit, workload)
        unit_seconds = subject_count * (fit_seconds or STATSMODELS_TIMEOUT_SECONDS)
        relative_times = "" if fit_seconds else "under "
        relative_times += (
            f"{wilks_call.seconds / unit_seconds:.2f} and {default_call.seconds / unit_seconds:.2f}"
        )
    print_row(
        workload.name,
        f"{row_count:,}",
        wilks_call,
        format_speedup(peer_call_seconds / wilks_call.seconds),
        default_call,
        relative_times,
        wilks_command,
        format_speedup(peer_command_seconds / wilks_command.seconds),
        default_command,
        f"{peer.library}, {peer.solver}",
    )
    return peer, tolerance


def report_operation_times(args):
    """Time the operations that no peer library has."""
    print_header("operation", "size", "library", "command")
    workload, rng = Workload("", 14, 3), np.random.default_rng(args.seed)
    for size_index in map(SIZES.index, args.sizes):
        row_count = workload.row_counts[size_index]
        episode_count, run_count = (30, 300, 3000)[size_index], (2, 4, 40)[size_index]
        write_table(workload.generate_table(row_count, rng), path := Path("log.parquet"))
        cue_options = {"uses": "cue_0,cue_4", "episodes": episode_count}
        polspace.simulate("cue-task", **cue_options, out="cues.csv")
        polspace.clone("cues.csv", action="action", episode="episode", out="agent.json")
        Path("agent.py").write_text("def select_action(observation):\n    return int(observation[2] > 0)\n")
        record_options = {"agent": "agent.py:select_action", "episodes": episode_count, "out": "poles.csv"}
        for function_name, size, argument, keywords in [
            ("clone", f"{row_count:,} decisions", path, workload.keywords | {"out": "clone.json"}),
            ("plan", f"{row_count:,} decisions", path, workload.keywords),
            ("simulate", f"{episode_count:,} episodes", "cue-task", cue_options | {"out": "cues.csv"}),
            ("probe", f"3 × {episode_count:,} episodes", "cue-task", cue_options | {"rounds": 3}),
            ("choose_task", f"{run_count} runs", "minigolf", {"uses": "x", "runs": run_count}),
            ("record", f"{episode_count:,} episodes", "CartPole-v1", record_options),
        ]:
            if args.only in function_name:
                command_name = function_name.replace("_", "-")
                print_row(
                    command_name,
                    size,
                    measure_library_call(function_name, argument, **keywords),
                    measure_command(command_name, argument, **keywords),
                )
        if args.only in "study":
            report_study_times(f"study-{size_index}", f"{episode_count:,} episodes")
    if args.only in "demo":
        print_row("demo", "", "", measure_command("demo"))


def report_study_times(directory, size):
    """Time each step once, as it changes the study. The library runs in this process, with JAX imported."""
    study = polspace.Study.init(f"{directory}-library", env="cue-task")
    measure_command("study", "init", directory, env="cue-task", min_total_seconds=SINGLE_RUN)
    for name, *paths in [("add", "cues.csv"), ("next",)]:
        seconds, _ = measure_function(partial(getattr(study, name), *paths), SINGLE_RUN)
        command_measurement = measure_command("study", name, directory, *paths, min_total_seconds=SINGLE_RUN)
        print_row(f"study {name}", size, format_duration(seconds), command_measurement)


def report_startup_times(args):
    print_header("process", "time", "relative to `import statsmodels.api`")
    workload = Workload("", 10, 2)
    write_table(workload.generate_table(10_000, np.random.default_rng(args.seed)), path := Path("log.csv"))
    cases = {
        "`import statsmodels.api`": partial(measure_import, "statsmodels.api"),
        "`import numpy, scipy.special, duckdb, click`": partial(
            measure_import, "numpy, scipy.special, duckdb, click"
        ),
        "`polspace --help`": partial(measure_command, "--help"),
        "`polspace identify`, 10,000 × 10 CSV": partial(
            measure_command, "identify", path, **workload.keywords
        ),
    }
    # The cases are interleaved so that a change in machine load affects all of them.
    repetitions = [
        [measure_case(min_total_seconds=SINGLE_RUN) for measure_case in cases.values()]
        for _ in range(STARTUP_REPEAT_COUNT)
    ]
    medians = [median_low(measurements) for measurements in zip(*repetitions, strict=True)]
    for name, median in zip(cases, medians, strict=True):
        print_row(name, median, f"{median.seconds / medians[0].seconds:.2f}")


def set_memory_limit():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


def report_scaling(args):
    """Time logs of 10⁶ to 10⁸ decisions, with the peak memory relative to the float64 feature matrix."""
    print_header(
        "20 features, 2 actions", "decisions", "test", "time", "memory ÷ matrix", "time ÷ that of a tenth"
    )
    workload, path, previous_seconds = Workload("", 20, 2), Path("long.parquet"), {}
    for row_count in (10**6, 10**7, 10**8)[: 1 + max(map(SIZES.index, args.sizes))]:
        write_batched_parquet(workload, row_count, args.seed, path)
        matrix_bytes = 8 * workload.feature_count * row_count
        cases = {
            "Parquet, command, 2 GB cap": partial(
                measure_command, "identify", path, preexec_fn=set_memory_limit
            )
        }
        if row_count < 10**8:
            cases["dict of columns, library"] = partial(
                measure_library_call, "identify", read_parquet_columns(path)
            )
        for test in ("wilks", "robust"):
            for name, measure_case in cases.items():
                measurement, growth = measure_case(**workload.keywords, test=test), ""
                if (name, test) in previous_seconds:
                    growth = f"{measurement.seconds / previous_seconds[name, test]:.1f}"
                previous_seconds[name, test] = measurement.seconds
                memory_ratio = f"{measurement.peak_bytes / matrix_bytes:.2f}"
                print_row(name, f"{row_count:,}", test, measurement, memory_ratio, growth)


def count_method_flops(method_name, get_flops_per_row, operations):
    """Return a patch of a `SoftmaxLikelihood` method that appends (flop_count, dtype) to `operations`."""
    original_method = getattr(SoftmaxLikelihood, method_name)

    def call_and_count(self, theta, *arguments):
        operations.append(
            (get_flops_per_row(self.parameter_count, theta.size) * self.row_count, self.inputs.dtype)
        )
        return original_method(self, theta, *arguments)

    return mock.patch.object(SoftmaxLikelihood, method_name, call_and_count)


def report_matmul_efficiency(args):
    """Print the fraction of the time that the fits' matrix products would take at the peak FLOP rate."""
    rng, peak_rates = np.random.default_rng(args.seed), {}
    for dtype in (np.float32, np.float64):
        matrices = rng.normal(size=(2, 2500, 2500)).astype(dtype)
        peak_rates[np.dtype(dtype)] = 2 * 2500**3 / measure_function(partial(np.matmul, *matrices), 2)[0]
    formatted_rates = " and ".join(f"{rate / 1e9:.0f}" for rate in peak_rates.values())
    print_header("Wilks, log size", "time", "GFLOP", f"share of {formatted_rates} GFLOP/s, single and double")
    for workload, row_count in ((Workload("", 1000, 2), 150_000), (Workload("", 20, 2), 10**7)):
        table = workload.generate_table(row_count, rng)
        # The first operation is the Gram matrix of the features.
        operations = [((workload.feature_count + 1) ** 2 * row_count, np.dtype(float))]
        with (
            count_method_flops(
                "compute_log_likelihoods", lambda size, weight_count: 2 * weight_count, operations
            ),
            count_method_flops("compute_gradients", lambda size, weight_count: 4 * weight_count, operations),
            count_method_flops(
                "compute_block_derivatives", lambda size, weight_count: size**2 + 4 * weight_count, operations
            ),
        ):
            seconds, _ = measure_function(
                partial(polspace.identify, table, **workload.keywords, test="wilks")
            )
        efficiency = sum(flop_count / peak_rates[dtype] for flop_count, dtype in operations) / seconds
        print_row(
            f"{row_count:,} × {workload.feature_count:,}",
            format_duration(seconds),
            f"{sum(flop_count for flop_count, _ in operations) / 1e9:,.0f}",
            f"{efficiency:.0%}",
        )


TABLES = {
    "identify": report_identify_times,
    "features": report_operation_times,
    "start": report_startup_times,
    "scale": report_scaling,
    "products": report_matmul_efficiency,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("tables", nargs="*", choices=list(TABLES))
    parser.add_argument("--only", default="", help="measure the rows whose name contains this text")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    args = parser.parse_args()
    multiprocessing.set_forkserver_preload(["benchmarks.refits", "benchmarks.workloads"])
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in args.tables or TABLES:
            TABLES[name](args)
            print()


if __name__ == "__main__":
    main()
