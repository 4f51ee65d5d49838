"""Wall-clock time in this process, and the time and peak memory of a subprocess (Linux only).

A function with a `min_total_seconds` parameter repeats its work until the total time reaches that value, and
returns the fastest repetition.
"""

import pickle
import subprocess
import sys
import time
from typing import NamedTuple

MIN_TOTAL_SECONDS = 0.8
SINGLE_RUN = 1e-9
"""A value of `min_total_seconds` that gives exactly one repetition."""

# A child's ru_maxrss includes its parent's resident memory, so the child prints its own VmHWM, in KiB.
_PEAK_MEMORY_SCRIPT = """
import atexit, sys
read_peak_memory = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(read_peak_memory(), file=sys.stderr))
"""
_COMMAND_SCRIPT = "from polspace.cli.main import run_program; run_program()"
_CALL_SCRIPT = """
import pickle, time, polspace
function_name, arguments, keywords, min_total_seconds = pickle.load(sys.stdin.buffer)
function, durations = getattr(polspace, function_name), []
while sum(durations) < min_total_seconds:
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    durations.append(time.perf_counter() - start_time)
pickle.dump((min(durations), result.to_dict()), sys.stdout.buffer)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    result: dict | None = None
    """The `to_dict()` of a library call's result."""

    def __str__(self):
        return f"{format_duration(self.seconds)}, {self.peak_bytes / 1e6:,.0f} MB"


def format_duration(seconds):
    return f"{1000 * seconds:.{int(seconds < 0.01)}f} ms" if seconds < 1 else f"{seconds:.1f} s"


def measure_function(function, min_total_seconds=0.1):
    """Return the minimum time of `function()` in seconds, and its last result."""
    durations = []
    while sum(durations) < min_total_seconds:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def measure_best_of(repeat_count, function):
    """Return the minimum time in seconds of `repeat_count` calls of `function()`."""
    return min(measure_function(function, SINGLE_RUN)[0] for _ in range(repeat_count))


def _parse_peak_bytes(stderr):
    return 1024 * int(stderr.split()[-1])


def measure_library_call(function_name, *arguments, **keywords):
    """Measure a function of `polspace` in a subprocess. The memory includes the interpreter and arguments."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", _PEAK_MEMORY_SCRIPT + _CALL_SCRIPT], **pipes) as process:
        pickle.dump((function_name, arguments, keywords, MIN_TOTAL_SECONDS), process.stdin, protocol=5)
        stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(stderr.decode())
    seconds, result = pickle.loads(stdout)
    return Measurement(seconds, _parse_peak_bytes(stderr), result)


def measure_script(script, *arguments, min_total_seconds=MIN_TOTAL_SECONDS, preexec_fn=None):
    """Measure `python -c script`, including the interpreter's start-up."""
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT + script, *map(str, arguments)]
    measurements = []
    while sum(measurement.seconds for measurement in measurements) < min_total_seconds:
        start_time = time.perf_counter()
        process = subprocess.run(command, capture_output=True, preexec_fn=preexec_fn)
        if process.returncode:
            raise RuntimeError(process.stderr.decode())
        measurements.append(Measurement(time.perf_counter() - start_time, _parse_peak_bytes(process.stderr)))
    return min(measurements)


def measure_import(modules, min_total_seconds=3):
    """Measure a new interpreter that imports the comma-separated `modules`."""
    return measure_script(f"import {modules}", min_total_seconds=min_total_seconds)


def measure_command(*arguments, min_total_seconds=MIN_TOTAL_SECONDS, preexec_fn=None, **keywords):
    """Measure the `polspace` command, including start-up. The library's `keywords` are passed as flags."""
    for name, value in keywords.items():
        flag_values = [value]
        if name == "per_action":
            flag_values = [
                f"{feature}=" + ",".join(f"{action}:{column}" for action, column in columns.items())
                for feature, columns in value.items()
            ]
        arguments += tuple(f"--{name.replace('_', '-')}={flag_value}" for flag_value in flag_values)
    return measure_script(
        _COMMAND_SCRIPT, *arguments, min_total_seconds=min_total_seconds, preexec_fn=preexec_fn
    )
