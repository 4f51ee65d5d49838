"""The results of `Study.next`, `Study.add` and `environments`."""

from dataclasses import asdict, dataclass
from typing import Any

from polspace.report import studies, text


@dataclass(frozen=True, repr=False)
class NextRound:
    """What to show the agent in the next round.

    Attributes:
        round: The round's number, from 1.
        config: ω or, in a study of candidates, the row numbers of the trials to show. Empty if `done`.
        targets: The features that the round is meant to reveal or, if `done`, the undetected ones.
        done: Whether the round budget is spent, or more rounds are unlikely to detect anything.
        trials: In a study of candidates, each selected trial's cells by column name.
        out: The file that the trials were written to.
    """

    round: int
    config: list[float]
    targets: list[str]
    done: bool
    trials: list[dict[str, str]] | None = None
    out: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document, which omits the attributes that are None."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def __repr__(self) -> str:
        return text.render_blocks(studies.describe_next_round(self.to_dict()))


@dataclass(frozen=True, repr=False)
class AddedRound:
    """The outcome of adding a log to a study.

    Attributes:
        round: The number of the round that holds the log, from 1.
        decisions: The number of decisions in the log.
        added: False if that round held these decisions already.
        used: The features detected so far.
        notes: The notes on the log that no earlier round had.
    """

    round: int
    decisions: int
    added: bool
    used: list[str]
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document."""
        return asdict(self) | {"notes": list(self.notes)}

    def __repr__(self) -> str:
        return text.render_blocks(studies.describe_added_round(self.to_dict()))


@dataclass(frozen=True, repr=False)
class Environments:
    """Descriptions of environments. Each item of `envs` has a "name", "features" and "config"."""

    envs: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document."""
        return {"envs": self.envs}

    def __repr__(self) -> str:
        return text.render_blocks(studies.describe_environments(self.envs))
