"""`polspace demo`: probing a simulated subject whose first task hides some of the features that it uses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polspace.design.probing import Progress, probe
from polspace.report import studies, text
from polspace.results import Probe

USED_FEATURES = ["cue_0", "cue_1", "cue_3", "cue_5"]


@dataclass(frozen=True)
class Demo:
    """The demo's result, and the path of its HTML report."""

    result: Probe
    report: Path

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document of `probe`, with the report's path."""
        return self.result.to_dict() | {"report": str(self.report)}

    def __str__(self) -> str:
        return text.render_blocks(studies.describe_demo(self.to_dict(), USED_FEATURES))


def run_demo(report: Path, seed: int = 0, progress: Progress | None = None, overwrite: bool = False) -> Demo:
    """Probe the subject for up to four rounds. The arguments and errors are those of `probe`."""
    result = probe(
        "cue-task",
        uses=USED_FEATURES,
        rounds=4,
        seed=seed,
        report=report,
        overwrite=overwrite,
        progress=progress,
    )
    return Demo(result, report)
