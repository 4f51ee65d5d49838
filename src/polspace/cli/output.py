"""Results on standard output, and progress on standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, Protocol


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def print_result(result: Result, as_json: bool) -> None:
    """Print `result`, as text or as the JSON of its `to_dict()`."""
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


@contextmanager
def open_progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback for (completed, total), or None if standard error is not a terminal.

    Within the context, standard output is redirected to standard error, as a user's agent may print.
    """
    with redirect_stdout(sys.stderr):
        if not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, visible=False)
            yield lambda completed, total: bar.update(task, completed=completed, total=total, visible=True)


def run_and_print(
    function: Callable[..., Result], progress_label: str | None = None, /, *, as_json: bool, **arguments: Any
) -> None:
    """Call a library function and print its result.

    Args:
        function: The library function.
        progress_label: The label of the progress bar, or None if `function` takes no `progress` callback.
        as_json: Whether to print JSON instead of text.
        **arguments: The keyword arguments of `function`.
    """
    with open_progress_bar(progress_label or "") as progress:
        if progress_label:
            arguments["progress"] = progress
        result = function(**arguments)
    print_result(result, as_json)
