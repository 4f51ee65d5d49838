"""A study's directory of immutable records.

Each record is a directory that is written under a temporary name, as a draft, and then renamed. A rename is
atomic and fails if the name exists, so a killed process leaves no partial record, and writers need no lock.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from polspace.design.repeats.fingerprints import FINGERPRINT_DTYPE, Fingerprints
from polspace.design.state import Proposal, StudyState
from polspace.errors import InputError
from polspace.io.atomic import sync_to_disk
from polspace.io.permissions import match_directory_mode, restrict_permissions
from polspace.io.temporary import create_temporary_directory, remove_stale_directories
from polspace.results import Identification

FORMAT_VERSION = 1
RECORD_FILENAME = "record.json"
FINGERPRINTS_FILENAME = "fingerprints.bin"
SETUP_NAME = "setup"
ROUND_PREFIX = "round-"
DRAFT_PREFIX = ".draft-"


class Store:
    """Reads and writes the records in `directory`. A damaged or unreadable record raises InputError."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser()

    def load_setup_record(self) -> dict[str, Any]:
        """Return the setup record, or raise InputError if there is none or it has another format version."""
        record = self.read_record(SETUP_NAME)
        if record is None:
            raise InputError(
                f"{self.directory} holds no study. Start one with: polspace study init {self.directory} …"
            )
        if record.get("version") != FORMAT_VERSION:
            raise InputError(
                f"The study in {self.directory} has format {record.get('version')}, and this polspace reads "
                f"format {FORMAT_VERSION}. Upgrade polspace."
            )
        return record

    def load_state(self, initial_state: StudyState) -> StudyState:
        """Return `initial_state` with all stored rounds added."""
        state = initial_state
        for name in self._list_round_names():
            record = self.read_record(name) or {}
            with self.wrap_read_errors(name):
                state = state.add_round(_parse_proposal(record), Identification.from_dict(record["result"]))
        return state

    def load_proposal(self, round_number: int) -> Proposal | None:
        """Return the stored proposal for a round, if there is one."""
        name = _get_proposal_name(round_number)
        record = self.read_record(name)
        with self.wrap_read_errors(name):
            return _parse_proposal(record) if record else None

    def save_proposal(self, round_number: int, proposal: Proposal, source_files: Sequence[Path]) -> None:
        """Store `proposal`, no more readable than `source_files`, unless the round has one already."""
        with self.open_draft() as draft:
            self.publish_record(draft, _get_proposal_name(round_number), asdict(proposal), source_files)

    def list_proposals(self) -> list[Proposal]:
        """Return all stored proposals, oldest first."""
        proposals = map(self.load_proposal, range(1, len(self._list_round_names()) + 2))
        return [proposal for proposal in proposals if proposal]

    def list_records(self) -> list[Path]:
        """Return the directories of all stored records."""
        return [path.parent for path in self.directory.glob(f"*/{RECORD_FILENAME}")]

    def load_fingerprints(self, round_number: int) -> Fingerprints:
        """Return the fingerprints of a stored round, with shape (decision_count,)."""
        name = get_round_name(round_number)
        record = self.read_record(name) or {}
        with self.wrap_read_errors(name):
            content = (self.directory / name / FINGERPRINTS_FILENAME).read_bytes()
            expected_size = record["result"]["decisions"] * FINGERPRINT_DTYPE.itemsize
            if len(content) != expected_size:
                raise ValueError(f"{FINGERPRINTS_FILENAME} has {len(content):,} bytes, not {expected_size:,}")
            return np.frombuffer(content, FINGERPRINT_DTYPE)

    def read_record(self, name: str) -> dict[str, Any] | None:
        """Return the JSON document of the record `name`, or None if there is no such record."""
        if not (self.directory / name).is_dir():
            return None
        with self.wrap_read_errors(name):
            return dict(json.loads((self.directory / name / RECORD_FILENAME).read_text(encoding="utf-8")))

    @contextmanager
    def wrap_read_errors(self, name: str) -> Iterator[None]:
        """Convert errors in reading or parsing the record `name` to an InputError that names the record."""
        try:
            yield
        except PermissionError as error:
            raise InputError(
                f"Cannot read {self.directory / name}: {error.strerror}. A record is no more readable than "
                "the files that it was copied from, so ask its owner for access."
            ) from error
        except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
            raise InputError(
                f"{self.directory / name} is damaged ({str(error).rstrip('.')}). Restore it from a backup."
            ) from error

    def remove_stale_drafts(self) -> None:
        """Remove the drafts that killed processes left."""
        remove_stale_directories(self.directory, DRAFT_PREFIX)

    @contextmanager
    def open_draft(self, source_files: Sequence[Path] = ()) -> Iterator[Path]:
        """Yield a private temporary directory for `publish_record`.

        Args:
            source_files: If the study's directory must be created, it is no more readable than these.

        Raises:
            InputError: If writing fails, also within the block.
        """
        try:
            if not self.directory.is_dir():
                self.directory.mkdir(parents=True, exist_ok=True)
                restrict_permissions(self.directory, source_files, self.directory.parent)
            self.remove_stale_drafts()
            with create_temporary_directory(self.directory, DRAFT_PREFIX) as draft:
                yield draft
        except OSError as error:
            raise InputError(f"Cannot write to {self.directory}: {error.strerror}.") from error

    def publish_record(
        self, draft: Path, name: str, record: Mapping[str, Any], source_files: Sequence[Path] = ()
    ) -> bool:
        """Write `record` into `draft`, and rename `draft` to `name`, no more readable than `source_files`.

        Returns:
            False if another writer has published `name` first.
        """
        (draft / RECORD_FILENAME).write_text(json.dumps(record, indent=1, allow_nan=False), encoding="utf-8")
        for path in draft.iterdir():
            restrict_permissions(path, source_files, self.directory)
            sync_to_disk(path)
        match_directory_mode(draft, draft / RECORD_FILENAME)
        restrict_permissions(draft, source_files, self.directory)
        sync_to_disk(draft)
        try:
            draft.rename(self.directory / name)
        except OSError:
            if (self.directory / name).is_dir():
                return False
            raise
        sync_to_disk(self.directory)
        return True

    def _list_round_names(self) -> list[str]:
        """Return the rounds' record names. A gap is an error, because it would renumber the later rounds."""
        paths = self.directory.glob(ROUND_PREFIX + "[0-9]" * 4)
        last_number = max((int(path.name.removeprefix(ROUND_PREFIX)) for path in paths), default=0)
        names = [get_round_name(round_number) for round_number in range(1, last_number + 1)]
        for name in names:
            if not (self.directory / name).is_dir():
                raise InputError(f"{self.directory / name} is missing. Restore it from a backup.")
        return names


def get_round_name(round_number: int) -> str:
    """Return the name of a round's record. Rounds are numbered from 1."""
    return f"{ROUND_PREFIX}{round_number:04d}"


def _get_proposal_name(round_number: int) -> str:
    return f"proposal-{round_number:04d}"


def _parse_proposal(record: dict[str, Any]) -> Proposal:
    return Proposal(list(record["config"]), list(record["targets"]))
