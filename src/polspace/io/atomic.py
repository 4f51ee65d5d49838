"""Output files: the rule for replacing an existing file, and atomic writes."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from polspace.errors import InputError
from polspace.io.paths import expand_pattern
from polspace.io.permissions import copy_permissions, restrict_permissions
from polspace.io.temporary import create_temporary_directory, remove_stale_directories

TEMPORARY_PREFIX = ".polspace-"


@dataclass(frozen=True)
class Destination:
    """An output file. It replaces only an empty file, one that polspace wrote, or any with `overwrite`.

    A symbolic link is followed, and the rule applies to its target.

    Attributes:
        path: The path as the user passed it.
        parameter: The name of the parameter that holds `path`, for messages.
        description: What may be replaced, as in "a report".
        is_own_file: Whether an existing file is such an output, unedited. An error counts as False.
        overwrite: Also replace any other regular file, unless it is one of the `inputs`.
        inputs: The files and directories that the run reads. They are never replaced or written into.
        sources: The files that the content is copied from. It is no more readable than any of them.
    """

    path: Path
    parameter: str
    description: str
    is_own_file: Callable[[Path], bool]
    overwrite: bool = False
    inputs: Sequence[Path] = ()
    sources: Sequence[Path] = ()

    def validate_path(self) -> None:
        """Check the rule before long work, and remove stale temporary directories beside the file.

        Raises:
            InputError: The file may not be replaced, or cannot be written.
        """
        with _wrap_write_errors(self.path):
            target = self._resolve_target()
            self._validate_target(target)
        remove_stale_directories(target.parent, TEMPORARY_PREFIX)

    @contextmanager
    def write_file(self) -> Iterator[Path]:
        """Yield a temporary file to fill. It then replaces the destination, if the rule still allows that.

        Raises:
            InputError: As for `validate_path`. The destination is then unchanged.
        """
        self.validate_path()
        target = self._resolve_target()
        with write_atomically(target, self.sources, lambda: self._validate_target(target)) as temporary_file:
            yield temporary_file

    def _resolve_target(self) -> Path:
        return Path(os.path.realpath(self.path.expanduser()))

    def _validate_target(self, target: Path) -> None:
        if not target.parent.is_dir():
            directory = target.parent if self.path.expanduser().is_symlink() else self.path.parent
            raise self._create_error(f"there is no directory {directory}. Create it first.")
        if target.is_dir():
            raise self._create_error(f"{self.path} is a directory. Name a file.")
        if os.path.lexists(target) and not target.is_file():
            raise self._create_error(f"{self.path} is not a regular file. Choose another name.")
        for input_path in self.inputs:
            if any(_is_same_file(path, input_path.expanduser()) for path in (target, *target.parents)):
                raise self._create_error(
                    f"{self.path} would change {input_path}, an input of this run. Choose another name."
                )
        if not os.access(target.parent, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if self.overwrite or not target.exists():
            return
        remedy = "Choose another name, or pass `overwrite=True`."
        if not (target.stat().st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise self._create_error(f"{self.path} is read-only. {remedy}")
        if target.stat().st_size and not self._is_recognized(target):
            raise self._create_error(f"{self.path} holds something other than {self.description}. {remedy}")

    def _is_recognized(self, target: Path) -> bool:
        with suppress(OSError, ValueError):
            return self.is_own_file(target)
        return False

    def _create_error(self, problem: str) -> InputError:
        return InputError(f"`{self.parameter}`: {problem}")


@contextmanager
def write_atomically(
    path: Path, sources: Sequence[Path] = (), validate: Callable[[], None] | None = None
) -> Iterator[Path]:
    """Yield a temporary file to fill, then sync it and rename it to `path`.

    For a file that the user names, use `Destination`.

    Args:
        path: If it exists, the new file takes over its permissions.
        sources: The new file is no more readable than any of these.
        validate: Called just before the rename, which it can prevent by raising.

    Raises:
        InputError: The file cannot be written.
    """
    with _wrap_write_errors(path), create_temporary_directory(path.parent, TEMPORARY_PREFIX) as directory:
        temporary_file = directory / "output"
        yield temporary_file
        sync_to_disk(temporary_file)
        if validate:
            validate()
        if path.exists():
            copy_permissions(path, temporary_file)
        restrict_permissions(temporary_file, sources, path.parent)
        os.replace(temporary_file, path)
        sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    """Call fsync on a file or directory, so that a power failure cannot leave a new name without content."""
    is_directory = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_directory:  # Windows, and some network file systems, cannot sync a directory
            raise


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 of `content` with LF line ends, since Git converts them on checkout."""
    import hashlib

    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def list_input_paths(*arguments: object) -> list[Path]:
    """List the paths in `arguments`, each of which is a path or pattern, a list of them, or a table."""
    lists = [argument if isinstance(argument, list | tuple) else [argument] for argument in arguments]
    patterns = [item for items in lists for item in items if isinstance(item, str | os.PathLike)]
    return [path for pattern in patterns for path in expand_pattern(pattern)]


def _is_same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.samefile(second)
    return False


@contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
