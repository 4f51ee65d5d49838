"""The `polspace` program. Commands import the library when they run, so that `--help` is fast."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any, TextIO

import click

from polspace.cli import applications, environments, options
from polspace.cli.flags import format_flags
from polspace.cli.identify import identify
from polspace.cli.output import run_and_print
from polspace.cli.record import record
from polspace.cli.reproduce import reproduce
from polspace.cli.study import study
from polspace.errors import PARAMETER_FORMATTER, InputError

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
"""128 + SIGPIPE, as a shell reports for other programs."""


@click.command()
@options.option("--report", "FILE.html", "The report file to write.", "polspace-demo.html", type=options.PATH)
@options.overwrite
@options.seed
@options.as_json
def demo(**arguments: Any) -> None:
    """Demonstrate the method on a simulated agent. Needs no data."""
    from polspace.demo import run_demo

    run_and_print(run_demo, "Rounds", **arguments)


@click.group(
    commands=[
        *(identify, record, environments.envs, environments.simulate, environments.probe, study),
        *(applications.clone, applications.plan, applications.choose_task, reproduce, demo),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="polspace", message="polspace %(version)s")
def commands() -> None:
    """Which inputs does this agent use? Find out from a table of its decisions."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line `args`, by default this process's own.

    Raises:
        SystemExit: Always, with the exit status.
    """
    # Buffering separates a failed write, also of Click's help text, from an OSError in the command.
    with redirect_stdout(io.StringIO()) as output:
        exit_status = _run_command(args)
    try:
        _write_stream(sys.stdout, output.getvalue())
    except BrokenPipeError:
        exit_status = EXIT_BROKEN_PIPE
    except OSError as error:
        _print_error(f"Cannot write to standard output: {error.strerror}.")
        exit_status = EXIT_ERROR
    except KeyboardInterrupt:
        exit_status = EXIT_INTERRUPTED
    sys.exit(exit_status)


def _run_command(args: Sequence[str] | None) -> int | str | None:
    try:
        with PARAMETER_FORMATTER.set(partial(format_flags, command=commands)):
            exit_status = commands.main(
                args, prog_name="polspace", standalone_mode=False, windows_expand_args=False
            )
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        return 0
    except InputError as error:
        _print_error(format_flags(str(error), commands))
        return EXIT_ERROR
    except click.ClickException as error:
        _print_error(error.format_message())
        return EXIT_ERROR
    except click.Abort:
        return EXIT_INTERRUPTED
    except SystemExit as error:
        # A command's exit status, or a signal's, must not discard what it has printed.
        return error.code
    return exit_status or 0


def _print_error(message: str) -> None:
    with suppress(OSError):  # the exit status still reports the error
        _write_stream(sys.stderr, f"polspace: {message}\n")


def _write_stream(stream: TextIO | None, text: str) -> None:
    """Write and flush `text`. `stream` is None if the process started with its descriptor closed."""
    if not text:
        return
    if stream is None or stream.closed:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # the encoding may lack characters of column names
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise Python retries the flush at exit, and prints a second error.
        with suppress(OSError):
            stream.close()
        raise


def run_program() -> None:
    """Configure this process's signals, threads and garbage collector, and run `main`."""
    # Raising SystemExit unwinds the stack, which removes temporary files and terminates the workers.
    for stop_signal in signal.Signals:
        if stop_signal.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop_signal) == signal.SIG_DFL:
            signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    # Idle OpenBLAS threads would busy-wait for 0.1 s, competing with polspace's threads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports allocate many objects and no garbage. Scanning them takes a tenth of a short run.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()
